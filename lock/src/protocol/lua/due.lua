-- Lists keys that are due to go. KEYS: index. ARGV: how many to skip, how many to list at most, and for a
-- sweep's first page the milliseconds for which other clients are to leave the index alone.
--
-- The members 'sweep' and 'fence' are no keys. Their scores are in microseconds, so they are never due.
local index, claim_ms = KEYS[1], tonumber(ARGV[3])
if call('EXISTS', index) == 0 then return {} end

local function micros_of(member)
  return tonumber(call('ZSCORE', index, member))
end

-- A claim that ends later than a new one would is from before the clock was set back.
local claimed_until = micros_of('sweep')
local claim_left = claimed_until and (claimed_until - now_micros()) / 1000 or 0
if claim_ms and claim_left > 0 and claim_left <= claim_ms then return {} end

local page = call('ZRANGEBYSCORE', index, '-inf', digits(now()), 'LIMIT', ARGV[1], ARGV[2])
if #page == 0 then
  local fence = micros_of('fence')
  if fence and fence / 1000 + FENCE_KEPT_MS < now() then call('ZREM', index, 'fence') end
  if claimed_until then call('ZREM', index, 'sweep') end
elseif claim_ms then
  -- A server that is over maxmemory refuses a script whose first write could take more memory.
  call('ZREM', index, 'sweep')
  call('ZADD', index, digits(now_micros() + claim_ms * 1000), 'sweep')
end
return page
