-- Sends the files request-0, request-1, ... in turn, and writes the figures and every distinct answer to `answers`.
local threads = {}

function setup(thread)
  thread:set("place", #threads * 37)
  table.insert(threads, thread)
end

local requests, count, asked = {}, 0, 0

function init(args)
  count, answers, refused = tonumber(args[2]), {}, 0
  for index = 0, count - 1 do
    local file = io.open("request-" .. index, "rb")
    requests[index] = wrk.format("POST", nil, { ["Content-Type"] = args[1] }, file:read("*a"))
    file:close()
  end
end

function request()
  place = place + 1
  asked = place % count
  return requests[asked]
end

function response(status, headers, body)
  if status == 200 then answers[asked .. " " .. body] = 1 else refused = refused + 1 end
end

function done(summary, latency)
  local errors, distinct = summary.errors, {}
  local failures = errors.connect + errors.read + errors.write + errors.timeout
  for _, thread in ipairs(threads) do
    failures = failures + thread:get("refused")
    for answer in pairs(thread:get("answers")) do distinct[answer] = true end
  end
  local file = io.open("answers", "wb")
  file:write(string.format('{"failures": %d, "requests": %d, "throughput": %f, "latency": %f, "p99": %f}',
    failures, summary.requests,
    summary.requests / summary.duration * 1e6, latency:percentile(50) / 1000, latency:percentile(99) / 1000))
  for answer in pairs(distinct) do file:write("\0", answer) end
  file:close()
end
