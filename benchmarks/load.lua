-- wrk script: post a fleet's records, pausing between a connection's requests if asked to.
-- Each line of the file is a record from the seconds of its time onwards. The lines are used again and again, but the
-- date, hour and minute before them come from the record's number, so time only moves forward.
local tails, headers = {}, { ["Content-Type"] = "application/json" }
local number, size, hosts, start, step, pause
local head, head_step

function init(arguments)
  for line in io.lines(arguments[1]) do
    tails[#tails + 1] = line
  end
  number, size, hosts = tonumber(arguments[2]), tonumber(arguments[3]), tonumber(arguments[4])
  start, step, pause = tonumber(arguments[5]), tonumber(arguments[6]), tonumber(arguments[7])
end

function request()
  local parts = {}
  for at = 1, size do
    local steps = math.floor(number / hosts)
    if steps ~= head_step then
      head, head_step = os.date('!{"time":"%Y-%m-%dT%H:%M', start + steps * step), steps
    end
    parts[3 * at - 2] = at > 1 and "," or size > 1 and "[" or ""
    parts[3 * at - 1] = head
    parts[3 * at] = tails[number % #tails + 1]
    number = number + 1
  end
  parts[3 * size + 1] = size > 1 and "]" or ""
  return wrk.format("POST", nil, headers, table.concat(parts))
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
