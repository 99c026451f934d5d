-- Stands in for slurmctld: reads one call a line, as a Lua table, and answers with a line of JSON.
-- Usage: lua driver.lua FILTER_DIR CONF_DIR

package.path = arg[1] .. "/?.lua;" .. package.path
local said, logged

slurm = {
  SUCCESS = 0,
  ERROR = -1,
  log_user = function(...)
    said[#said + 1] = string.format(...)
  end,
  log_error = function(...)
    logged[#logged + 1] = string.format(...)
  end,
}
-- The filter looks for a new table only when the clock has moved.
local time, readings = os.time, 0
os.time = function() -- luacheck: ignore
  readings = readings + 1
  return time() + readings * 1e-6
end
local tee = require("slurm_tee").open(arg[2])

local function json(value)
  if type(value) == "table" then
    local members = {}
    for key, member in pairs(value) do
      members[#members + 1] = json(tostring(key)) .. ":" .. json(member)
    end
    return "{" .. table.concat(members, ",") .. "}"
  elseif type(value) == "string" then
    local escaped = value:gsub('[%c"\\\128-\255]', function(byte)
      return ("\\u%04x"):format(byte:byte())
    end)
    return '"' .. escaped .. '"'
  end
  return tostring(value)
end

-- Like Slurm's records: numbers are floats, and some fields are views of one another.
local function record(fields)
  return setmetatable({}, {
    __index = function(_, key)
      assert(key ~= fields.broken, "an injected fault")
      local value = fields[key]
      return type(value) == "number" and value + 0.0 or value
    end,
    __newindex = function(_, key, value)
      assert(type(value) == "string" or value % 1 == 0, "Slurm takes no " .. tostring(value))
      if key == "gres" then
        key, value = "tres_per_node", "gres/" .. value:gsub(",", ",gres/")
      elseif key:find("^min_mem_per") then
        fields.min_mem_per_node, fields.min_mem_per_cpu = nil, nil
      end
      fields[key] = value
    end,
  })
end

for line in io.lines() do
  local call = assert((loadstring or load)("return " .. line))()
  local partitions = {}
  for name, fields in pairs(call.partitions) do
    partitions[name] = record(fields)
  end
  said, logged, slurm.reservations = {}, {}, call.reservations
  local code
  if call.record then
    code = tee.modify(record(call.job), record(call.record), partitions)
  else
    code = tee.submit(record(call.job), partitions)
  end
  said, logged = table.concat(said, "\n"), table.concat(logged, "\n")
  print(json({ code = code, job = call.job, said = said, logged = logged }))
  io.stdout:flush()
end
