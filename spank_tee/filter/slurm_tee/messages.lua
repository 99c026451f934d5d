-- What the user is told of a placement.

local needs = require("slurm_tee.needs")
local policy = require("slurm_tee.policy")

local M = {}

local function span(seconds)
  if seconds < 120 then
    return ("%.0f s"):format(seconds)
  elseif seconds < 7200 then
    return ("%.0f min"):format(seconds / 60)
  end
  return ("%.1f h"):format(seconds / 3600)
end

local function slowdown(prediction)
  local text = "expected slowdown %.2fx (up to %.2fx; %s)"
  return text:format(prediction.slowdown, prediction.high, prediction.basis)
end

function M.names(candidates)
  local names = {}
  for index, candidate in ipairs(candidates) do
    names[index] = candidate.name
  end
  return table.concat(names, ",")
end

-- One line, and one more for each warning.
function M.placed(request, chosen, site)
  local best = chosen[1]
  local protections, seen = {}, {}
  for _, candidate in ipairs(chosen) do
    local protection = candidate.row.protection
    protections[#protections + 1] = not seen[protection] and protection or nil
    seen[protection] = true
  end
  local emulated = site.emulation and best.row.protection ~= "none"
  local text = ("partition %s (%s%s), %s"):format(
    M.names(chosen),
    table.concat(protections, " or "),
    emulated and ", emulated: NOT PROTECTED" or "",
    best.prediction and slowdown(best.prediction) or "no prediction"
  )
  if best.time ~= request.time then
    text = text .. (", time limit %d min for %d native"):format(best.time, request.time)
  elseif request.time and site.stretch_time and best.gres and not best.prediction then
    text = text .. ", so the time limit is not stretched"
  end
  if best.wanted_time and best.wanted_time > best.time then
    local warning = "\ntee: warning: the job may need %d min, but %s allows %d%s"
    local verdict = best.overruns and "; it is expected to run out of time" or ""
    local limit = best.walled and "the MaxWall of its QOS or account" or best.name
    text = text .. warning:format(best.wanted_time, limit, best.max_time, verdict)
  end
  if best.row.kind.has_enclaves and (best.mib or math.huge) > best.row.epc then
    local warning = "\ntee: warning: the job is larger than the %d MiB of EPC, "
      .. "so it gets all of it and will page: %s"
    local cost = best.prediction and slowdown(best.prediction) or "it may run many times slower"
    text = text .. warning:format(best.row.epc, cost)
  end
  return text
end

-- Those of the values that some partition satisfies; key is "tee" or "levels".
local function offered(site, key, values)
  local served = {}
  for _, value in ipairs(values) do
    local anywhere = site.unlisted[key][value]
    for _, row in pairs(site.partitions) do
      anywhere = anywhere or row[key][value]
    end
    served[#served + 1] = anywhere and value or nil
  end
  return table.concat(served, "|")
end

-- The valid choices, for a job whose partitions all give too little.
function M.choices(wanted, part_list, site)
  local names = {}
  for name in pairs(part_list) do
    names[#names + 1] = not needs.unmet(wanted, policy.row(site, name)) and name or nil
  end
  table.sort(names)
  if #names > 0 then
    return "choose with -p from " .. table.concat(names, ", ")
  end
  local text = "no partition open to you satisfies %s; "
    .. "this site offers --tee=%s and --sensitivity=%s"
  local as_sealed = needs.from_options(site, { tee_sealed = true })
  for _, need in ipairs(wanted) do
    as_sealed[#as_sealed + 1] = need
  end
  for _, row in pairs(site.partitions) do
    if needs.unmet(wanted, row) and not needs.unmet(as_sealed, row) then
      text = text .. "; a sealed job (--tee-sealed) would do"
      break
    end
  end
  return text:format(
    needs.describe(wanted),
    offered(site, "tee", site.tees),
    offered(site, "levels", site.levels)
  )
end

-- Returns a word for the metrics, and the text.
function M.refused(request, candidates, part_list, site)
  local reason, lines = "protection", {}
  for _, candidate in ipairs(candidates) do
    if candidate.reason ~= "protection" then
      reason = candidate.reason
    end
    if request.chosen or candidate.reason ~= "protection" then
      lines[#lines + 1] = ("partition %s: %s"):format(candidate.name:sub(1, 64), candidate.why_not)
    end
  end
  if reason == "protection" then
    lines[#lines + 1] = M.choices(request.needs, part_list, site)
  end
  return reason, table.concat(lines, "\ntee: ")
end

local function verdict(candidate, chosen)
  if candidate.reason then
    return "not eligible: " .. candidate.why_not
  end
  local text = "eligible"
  for _, taken in ipairs(chosen) do
    text = taken == candidate and "chosen" or text
  end
  if candidate.doubtful then
    text = text .. ", as a last resort, since " .. candidate.doubtful
  end
  if not candidate.prediction then
    return text .. ": no prediction"
  end
  local known = candidate.wait and candidate.wait < math.huge
  return ("%s: wait %s, start-up %s, run %s%s, %s"):format(
    text,
    known and span(candidate.wait) or "unknown",
    span(candidate.prediction.startup),
    span(candidate.run - candidate.prediction.startup),
    candidate.guessed and " (for a guess of one native hour)" or "",
    slowdown(candidate.prediction)
  )
end

-- A line for each partition, for `stee explain`.
function M.verdicts(candidates, chosen)
  local lines = {}
  for index, candidate in ipairs(candidates) do
    local text = verdict(candidate, chosen)
    lines[index] = ("%s (%s): %s"):format(candidate.name, candidate.row.protection, text)
  end
  return lines
end

return M
