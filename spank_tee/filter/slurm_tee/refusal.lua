-- Refusals: raised as tables, to tell them from faults, and counted for the service's metrics.

local M = {}

function M.raise(reason, format, ...)
  error({ reason = reason, text = format:format(...) }, 0)
end

-- A user's text, made fit for a terminal and a log.
function M.quote(text)
  return "'" .. text:sub(1, 64):gsub("%c", "?") .. "'"
end

function M.counter()
  local totals = {}
  return function(reason, folder)
    totals[reason] = (totals[reason] or 0) + 1
    local file = io.open(folder .. "/refusals.new", "w")
    if file then
      for name, total in pairs(totals) do
        file:write(name, " ", total, "\n")
      end
      file:close()
      os.rename(folder .. "/refusals.new", folder .. "/refusals")
    end
  end
end

return M
