-- wrk script: post the lines of a file in turn, pausing between a connection's requests if asked to.
local requests, next_one, pause = {}, 0, 0

function init(arguments)
  for line in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, line)
  end
  pause = tonumber(arguments[2])
end

function request()
  next_one = next_one % #requests + 1
  return requests[next_one]
end

-- wrk sets a timer for each request as soon as this function exists.
if os.getenv("PACED") then
  function delay()
    return math.floor(pause * 2 * math.random() + 0.5)
  end
end

function done(summary)
  local failed = summary.errors.status + summary.errors.connect + summary.errors.read + summary.errors.write
  print(string.format("RESULT %d %d %d", summary.requests, summary.duration, failed))
end
