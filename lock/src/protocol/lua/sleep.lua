-- Java's wait(): starts to wait for a notification and frees the lock, in one step.
-- ARGV: the holder's token, a new token, channel or ''.
if value ~= ARGV[1] then return 0 end
heartbeat(ARGV[2], ARGV[3], false)
append(sleepers, ARGV[2])
call('HDEL', waiters, 'notified')
remove_holder(ARGV[1])
grant_next()
return 1
