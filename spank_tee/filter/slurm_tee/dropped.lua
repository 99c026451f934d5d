-- Options that a job wrote down but that did not arrive, as through REST and scrontab.
-- The job is taken only where it gets what they ask for anyway.

local directives = require("slurm_tee.directives")
local messages = require("slurm_tee.messages")
local needs = require("slurm_tee.needs")
local policy = require("slurm_tee.policy")
local refusal = require("slurm_tee.refusal")

local M = {}

local function refuse(format, ...)
  refusal.raise("dropped_directive", format, ...)
end

function M.read(arrived, script, environment)
  local options = directives.read(script, environment)
  for name in pairs(arrived) do
    options[name] = nil
  end
  return options
end

-- A node has to know of a level, to keep debug enclaves out, and the filter can't tell it.
local function has_level(options)
  return (options.sensitivity or "none"):lower() ~= "none"
end

local function remedy(site, options, wanted, part_list)
  local usable = {}
  for name, partition in pairs(part_list) do
    local row = policy.row(site, name)
    if not needs.unmet(wanted, row) and not (row.kind.has_enclaves and has_level(options)) then
      usable[name] = partition
    end
  end
  local choices = next(usable) and ", or " .. messages.choices(wanted, usable, site)
  return "give the option to sbatch" .. (choices or "")
end

local function check(site, options, goal, part_list)
  if options.tee_image or options.tee_sealed then
    local text = "the script's --tee-%s did not arrive; submit it with sbatch"
    refuse(text, options.tee_sealed and "sealed" or "image")
  end
  local wanted = needs.from_options(site, options)
  local may_get_enclaves = not goal.chosen and goal.has_image
  for _, name in ipairs(goal.chosen or {}) do
    local row = policy.row(site, name)
    local need = needs.unmet(wanted, row)
    if need then
      local text = "the script's %s did not arrive as an option (REST and scrontab drop it), "
        .. "and partition %s does not satisfy it; %s"
      refuse(text, need.why, name:sub(1, 64), remedy(site, options, wanted, part_list))
    end
    may_get_enclaves = may_get_enclaves or row.kind.has_enclaves
  end
  if may_get_enclaves and has_level(options) then
    local text = "the script's --sensitivity did not arrive as an option (REST and scrontab drop "
      .. "it), so an SGX node would allow debug enclaves; %s"
    refuse(text, remedy(site, options, wanted, part_list))
  end
end

-- Adds what the options ask for to the goal's needs, or refuses the job.
function M.honour(site, options, goal, part_list)
  if next(options) then
    check(site, options, goal, part_list)
    needs.from_options(site, options, goal.needs)
    directives.overrule_variables(goal.environment, options)
  end
end

return M
