-- The submit filter. A site's job_submit.lua calls it; see contrib/examples/job_submit.lua.in.
-- It runs under the controller's locks, so it reads a few lines of local files and nothing else.

local forecast = require("slurm_tee.forecast")
local policy = require("slurm_tee.policy")
local refusal = require("slurm_tee.refusal")
local submit = require("slurm_tee.submit")
local update = require("slurm_tee.update")

local M = {}

-- Returns the filter of the configuration in conf_dir: submit(job_desc, part_list) and
-- modify(job_desc, job_rec, part_list), which return Slurm's codes and never raise.
function M.open(conf_dir)
  local current_policy = policy.watch(conf_dir .. "/applied/policy.lua")
  local current_forecast = forecast.watch()
  local count = refusal.counter()

  -- Slurm accepts the job when its script raises an error, so none may escape from here.
  local function guarded(action, ...)
    local site
    local ok, problem = pcall(function(...)
      site = current_policy()
      action.run(site, current_forecast, ...)
    end, ...)
    if ok then
      return slurm.SUCCESS
    end
    if type(problem) ~= "table" then
      slurm.log_error("slurm-tee: %s", tostring(problem))
      local known, protected = pcall(action.is_protected, site, ...)
      if known and not protected then
        return slurm.SUCCESS
      end
      problem = {
        reason = "internal_error",
        text = "the submit filter failed, so this job can't be protected; "
          .. "ask an administrator to look in slurmctld's log",
      }
    end
    if problem.reason and site then
      count(problem.reason, site.service_dir)
    end
    slurm.log_user("tee: %s", problem.text)
    return slurm.ERROR
  end

  return {
    submit = function(job_desc, part_list)
      return guarded(submit, job_desc, part_list)
    end,
    modify = function(job_desc, job_rec, part_list)
      return guarded(update, job_desc, job_rec, part_list)
    end,
  }
end

return M
