-- The protection that a job needs: a list of { tee or level, why }, all of which must hold.

local job = require("slurm_tee.job")
local refusal = require("slurm_tee.refusal")

local M = {}

local function checked(flag, value, choices)
  local lower = value:lower()
  for _, choice in ipairs(choices) do
    if choice == lower then
      return choice
    end
  end
  local text = "--%s=%s is unknown; choose from %s"
  refusal.raise("unknown_value", text, flag, refusal.quote(value), table.concat(choices, ", "))
end

function M.from_options(site, options, needs)
  needs = needs or {}
  if options.tee then
    local tee = checked("tee", options.tee, site.tees)
    needs[#needs + 1] = { tee = tee, why = "--tee=" .. tee }
    -- With no level to meet, the fastest partition would be a plain one.
    if tee == "auto" and not options.sensitivity then
      needs[#needs].enclosed = true
    end
  end
  if options.sensitivity then
    local level = checked("sensitivity", options.sensitivity, site.levels)
    needs[#needs + 1] = { level = level, why = "--sensitivity=" .. level }
  end
  if options.tee_image then
    needs[#needs + 1] = { enclosed = true, why = "--tee-image" }
  end
  if options.tee_sealed then
    needs[#needs + 1] = { tee = "sev-snp", sealed = true, why = "--tee-sealed" }
  end
  return needs
end

local function add_minimum(needs, level, kind, name)
  if level and level ~= "none" then
    local why = ("level %s, the minimum of %s %s"):format(level, kind, name)
    needs[#needs + 1] = { level = level, why = why }
  end
end

function M.add_minimums(site, needs, account, qos)
  account = (account or ""):lower()
  add_minimum(needs, site.accounts[account], "account", account)
  -- From Slurm 24.11 on, a job can name several.
  for _, name in ipairs(job.split((qos or ""):lower())) do
    add_minimum(needs, site.qos[name], "QOS", name)
  end
  return needs
end

-- The first need that a partition's row of the policy doesn't meet.
function M.unmet(needs, row)
  local levels = row.levels
  for _, need in ipairs(needs) do
    levels = need.sealed and row.sealed_levels or levels
  end
  for _, need in ipairs(needs) do
    if
      (need.tee and not row.tee[need.tee])
      or (need.level and not levels[need.level])
      or (need.enclosed and row.kind.native)
    then
      return need
    end
  end
end

function M.describe(needs)
  local reasons = {}
  for index, need in ipairs(needs) do
    reasons[index] = need.why
  end
  return table.concat(reasons, " and ")
end

return M
