/* The first wall: every IP socket of every sandbox is judged here. */

#include "packets.h"
#include "sockets.h"

/* The kernel lets only programs under a GPL-compatible licence read its task structures. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";
