-- Fences. KEYS[4] has the last one that was made.

-- A lease that passes from thread to thread gets a range of fences, at most this many.
local FENCE_RANGE = 2000

local last_fence = tonumber(call('GET', KEYS[4]))

local function record_fence(fence)
  local last = math.max(last_fence or 0, fence)
  local ahead = math.ceil(last / 1000) - now()
  set_for(KEYS[4], digits(last), FENCE_KEPT_MS + math.max(ahead, 0))
  return fence
end

-- Returns the first and the last of a range. It is made of the microseconds that have gone by since the last
-- fence, so it is never ahead of the clock, which is all that is left to go by once the data is lost.
local function new_fences()
  local last = record_fence(math.max((last_fence or 0) + 1, now_micros()))
  return { last_fence and math.max(last_fence + 1, last - FENCE_RANGE + 1) or last, last }
end
