-- Follows a file whose first line changes whenever the rest does. Lua has no stat().

local EACCES = 13

-- Returns a function of the path, which gives the last value that parse made without an error.
-- A damaged file is logged once, and tried again when its first line changes.
return function(parse)
  local stamp, value
  return function(path)
    local file, problem, code = io.open(path, "rb")
    if not file then
      if code == EACCES and stamp ~= problem then
        slurm.log_error("slurm-tee: ignoring %s", problem)
        stamp = problem
      end
      return value
    end
    local first = file:read("*l")
    local rest = first ~= stamp and file:read("*a")
    file:close()
    if first and rest then
      local ok, result = pcall(parse, first, rest)
      if ok then
        value = result
      else
        slurm.log_error("slurm-tee: ignoring %s: %s", path, tostring(result))
      end
      stamp = first
    end
    return value
  end
end
