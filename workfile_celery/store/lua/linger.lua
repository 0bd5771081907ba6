#!lua flags=allow-oom
-- Sent just behind a BLMOVE by which an idle slot waits for its queue's next message. Redis runs it as soon as
-- that returns, so the attempt is claimed under the fsync of the commit that scheduled it.
-- A slot that has lost the reply sends it again with `gives_up`. It then learns what the first copy claimed, and
-- no later copy claims anything.
-- p: slot (with one queue); gives_up?
-- Returns {{'done'}; a hand-off, if there is one}.
--#include hand_off

local queue = slot.queues[1]
local has_message = redis.call('LMOVE', keys.awaited(queue), keys.queue(queue), 'RIGHT', 'RIGHT')
local earlier = earlier_hand_off()
if p.gives_up then turn_away(slot.nonce) end
return { { 'done' }, earlier or (has_message and not is_turned_away(slot.nonce) and next_for_slot()) }
