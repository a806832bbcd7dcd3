/* The verdict on UDP, which both the sendmsg and the egress hook may need. */
#pragma once

#include "flows.h"

/* HTTP/3 would pass the broker by, so an address rule does not open it at an inspected name's address. */
static __always_inline bool evades_broker(const struct stamp *stamp, const struct sandbox *sandbox,
					  const struct endpoint *to)
{
	struct endpoint by_tcp = { to->address, to->port, IPPROTO_TCP };

	return to->port == HTTPS_PORT && sandbox->flags & SANDBOX_INSPECTS && !audits(sandbox) &&
	       find_grant(stamp->sandbox, GRANT_INSPECTED, &by_tcp, OPEN_FLOW) != DENIED &&
	       find_grant(stamp->sandbox, GRANT_LEARNED, to, OPEN_FLOW) == DENIED;
}

/* Judges a datagram for anyone but the sandbox itself, and reports a denial. */
static __always_inline bool admit_datagram(struct stamp *stamp, const struct sandbox *sandbox,
					   const struct endpoint *to, struct peer *peer)
{
	__u32 deadline = judge(stamp, to, peer ? OPEN_FLOW : NEW_FLOW);

	if (deadline == DENIED || evades_broker(stamp, sandbox, to)) {
		report(stamp, EVENT_PACKET, to, true);
		return false;
	}
	if (audits(sandbox) && !peer)
		report(stamp, EVENT_PACKET, to, false);
	if (!peer)
		count_flow(stamp, to, NULL);
	remember(peer ?: oldest_peer(stamp), sandbox, to, deadline);
	return true;
}
