-- Ends whatever a token has, a lease or a place among the waiters, and serves the queue.
-- ARGV: token; milliseconds of min_hold left; 1 if the token's owner ran under the lock.
-- Returns 1 if the token held the lock.
local token, min_hold, entered = own_token, tonumber(ARGV[2]), ARGV[3] == '1'
local was_holder = holds(token)

if was_holder then
  if entered then call('HDEL', waiters, 'notified') end
  remove_holder(token, entered)
  if min_hold > 0 then add_holder('rs1 kept ' .. token, min_hold) end
else
  local entry = read_entry(token)
  if entry then
    remove_waiter(token)
    call('ZREM', sleepers, token)
    if entry.notified then notify(1) end
  end
end
grant_next()
return was_holder and 1 or 0
