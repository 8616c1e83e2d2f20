-- Java's wait(): starts to wait for a notification and frees the lock, in one step.
-- ARGV: the holder's token, a new token, channel or ''.
if value ~= own_token then return 0 end
heartbeat(ARGV[2], ARGV[3], false)
append(sleepers, ARGV[2])
call('HDEL', waiters, 'notified')
remove_holder(own_token, true)
grant_next()
return 1
