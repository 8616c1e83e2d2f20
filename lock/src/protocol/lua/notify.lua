-- Java's notify() and notifyAll(). ARGV: the holder's token, how many sleepers to wake.
if value ~= own_token then return 0 end
notify(tonumber(ARGV[2]))
return 1
