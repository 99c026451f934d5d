-- Finds the options that a batch job wrote down. slurmrestd and scrontab don't pass them on.

local M = {}

local VARIABLES = {
  tee = "SLURM_TEE",
  sensitivity = "SLURM_TEE_SENSITIVITY",
  tee_image = "SLURM_TEE_IMAGE",
  tee_sealed = "SLURM_TEE_SEALED",
}
local PREFIXES = { SBATCH = true, SLURM = true, SCRON = true }

-- getopt takes any unambiguous start of an option's name.
local function option_named(word)
  if word == "tee" then
    return "tee"
  elseif #word >= 2 and ("sensitivity"):sub(1, #word) == word then
    return "sensitivity"
  elseif #word >= 5 and ("tee-image"):sub(1, #word) == word then
    return "tee_image"
  elseif #word >= 5 and ("tee-sealed"):sub(1, #word) == word then
    return "tee_sealed"
  end
end

-- As sbatch splits a line: quotes and backslashes join, and a bare # ends it.
local function split(line)
  local words, letters, quote, escaped = {}, {}, nil, false
  for letter in (line .. " "):gmatch(".") do
    if escaped then
      letters[#letters + 1], escaped = letter, false
    elseif letter == "\\" then
      escaped = true
    elseif letter == quote then
      quote = nil
    elseif not quote and (letter == '"' or letter == "'") then
      quote = letter
    elseif not quote and letter == "#" then
      break
    elseif quote or not letter:find("%s") then
      letters[#letters + 1] = letter
    elseif #letters > 0 then
      words[#words + 1], letters = table.concat(letters), {}
    end
  end
  words[#words + 1] = table.concat(letters)
  return words
end

local function read_line(line, found)
  local words = split(line)
  for index, word in ipairs(words) do
    local name, equals, value = word:match("^%-%-([%l-]+)(=?)(.*)$")
    local option = name and option_named(name)
    if option then
      found[option] = equals == "=" and value or words[index + 1] or ""
    end
  end
end

-- Like sbatch, this stops at the script's first command, and a directive beats a variable.
function M.read(script, environment)
  local found = {}
  if not script then
    return found
  end
  local start = script:find("%S")
  while start and script:byte(start) == 35 do -- "#"
    local stop = script:find("\n", start, true) or #script + 1
    local line = script:sub(start, stop - 1)
    if line:find("--te", 1, true) or line:find("--se", 1, true) then
      local prefix, rest = line:match("^#(%u+)(.*)$")
      if PREFIXES[prefix] and (start == 1 or script:byte(start - 1) == 10) then
        read_line(rest, found)
      end
    end
    start = script:find("%S", stop)
  end
  for option, variable in pairs(VARIABLES) do
    local value = found[option] == nil and environment[variable]
    if value and value ~= "" then
      found[option] = value
    end
  end
  return found
end

-- The node reads a variable but no directive, so the one that lost must not reach it.
function M.overrule_variables(environment, options)
  for option, value in pairs(options) do
    if environment[VARIABLES[option]] then
      environment[VARIABLES[option]] = value
    end
  end
end

return M
