-- Sends the raw request in the file named by the first argument, and ends the output with a line of JSON.

function init(arguments)
  local message = assert(io.open(arguments[1], "rb")):read("*a")
  wrk.format = function() return message end  -- wrk calls this once, and reuses the result
end

function done(summary, latency)
  local errors = 0
  for _, count in pairs(summary.errors) do errors = errors + count end
  print(string.format('{"median": %g, "p99": %g, "rate": %g, "errors": %d}',
    latency:percentile(50) / 1e6, latency:percentile(99) / 1e6, summary.requests / summary.duration * 1e6, errors))
end
