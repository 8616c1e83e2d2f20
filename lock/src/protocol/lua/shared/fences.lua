-- Fences. KEYS[4] has the last one that was made.
--
-- On a cache that key may be evicted, so that locks which are used once take no lasting memory. The member
-- 'fence' of the index stands in for all such keys: its score is the highest of their fences.

-- A lease that passes from thread to thread gets a range of fences, at most this many.
local FENCE_RANGE = 2000

local last_fence = tonumber(call('GET', KEYS[4]))
local highest_evictable = index and tonumber(call('ZSCORE', index, 'fence')) or 0
local floor = last_fence or highest_evictable

local function record_fence(fence)
  local last = math.max(floor, fence)
  local ahead = math.floor(last / 1000) - now()
  -- One that is from another server's clock must not put other locks' fences ahead of this one's.
  if not index or ahead > 0 then
    set_for(KEYS[4], digits(last), FENCE_KEPT_MS + 1 + math.max(ahead, 0))
  else
    call('ZADD', index, digits(math.max(highest_evictable, last)), 'fence')
    call('SET', KEYS[4], digits(last), 'PX', FENCE_KEPT_MS + 1)
  end
  return fence
end

-- Returns the first and the last of a range. It is made of the microseconds that have gone by since the last
-- fence, so it is never ahead of the clock, which is all that is left to go by once the data is lost.
local function new_fences()
  local last = record_fence(math.max(floor + 1, now_micros()))
  return { last_fence and math.max(last_fence + 1, last - FENCE_RANGE + 1) or last, last }
end
