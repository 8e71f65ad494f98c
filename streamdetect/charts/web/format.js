// Numbers and times for people.

const HOUR = 3_600_000;
const DAY = 24 * HOUR;

export function figure(number, digits = 4) {
  if (number === null || number === undefined) return "–";
  const size = Math.abs(number);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return number.toExponential(2);
  return number.toLocaleString("en-US", size >= 10 ** digits ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits });
}

export function counted(count, noun) {
  return `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;
}

export function duration(milliseconds) {
  const units = [[365 * DAY, "year"], [DAY, "day"], [HOUR, "hour"], [60_000, "minute"], [1_000, "second"]];
  const [size, name] = units.find(([size]) => milliseconds >= 2 * size) ?? units.at(-1);
  return counted(Math.round(milliseconds / size), name);
}

const clocks = new Map();

/** The wall clock of a time zone. plotly knows no zones, so it is given what such a clock would show. */
export function clockOf(timeZone) {
  if (!clocks.has(timeZone)) clocks.set(timeZone, makeClock(timeZone));
  return clocks.get(timeZone);
}

function makeClock(timeZone) {
  const format = new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" });
  const exactOffset = (time) => {
    const [, sign, hours, minutes] = format.format(time).match(/GMT([+-])(\d+):(\d+)/) ?? [0, "+", 0, 0];
    return (sign === "-" ? -1 : 1) * (hours * HOUR + minutes * 60_000);
  };
  const byDay = new Map(); // Intl is too slow to ask about every point
  const ofDay = (day) => byDay.get(day) ?? byDay.set(day, exactOffset(day * DAY)).get(day);
  const offset = (time) => {
    const day = Math.floor(time / DAY);
    return ofDay(day) === ofDay(day + 1) ? ofDay(day) : exactOffset(time);
  };
  const wall = (time) => new Date(time + offset(time)).toISOString().slice(0, -1).replace("T", " ");
  return {
    wall,
    label: (time) => wall(time).replace(/(:00)?\.000$/, ""),
    read(text) {
      const [date, time = "00:00"] = text.split(" ");
      const shown = Date.parse(`${date}T${time.includes(":") ? time : `${time}:00`}Z`);
      return shown - offset(shown - offset(shown));
    },
  };
}
