-- Argo CD's health check for Topic, TopicEngine and RetentionPolicy. It runs without Lua's libraries.

---@alias Condition {type: string, status: string, reason: string, message: string}
---@alias Status {observedGeneration: integer, conditions: Condition[]?}
---@alias Resource {metadata: {generation: integer}, status: Status?}

---@param resource Resource
---@return {status: string, message: string}
local function health(resource)
  local status = resource.status
  if status == nil or status.observedGeneration ~= resource.metadata.generation then
    return {status = "Progressing", message = "The operator has not seen this change yet"}
  end
  local message = ""
  for _, condition in ipairs(status.conditions or {}) do
    if condition.type == "Ready" then
      message = condition.message
    end
    if condition.reason == "Paused" then
      return {status = "Suspended", message = condition.message}
    elseif condition.status == "True" and condition.type == "Ready" then
      return {status = "Healthy", message = message}
    elseif condition.status == "True" and condition.type == "Stalled" then
      return {status = "Degraded", message = condition.message}
    end
  end
  return {status = "Progressing", message = message}
end

-- Argo CD sets this global.
return health(obj) ---@diagnostic disable-line: undefined-global
