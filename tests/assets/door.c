// Sends to a lab server by one of the less usual ways. Status 1 is a failed call; whether anything
// arrived is for the server to say.
//
//   door WAY ADDRESS PORT [OTHER]
//
// `ways` lists them. OTHER is a second address, or for `take` the path that `give` connects to.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/sched.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <netpacket/packet.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum { USAGE = 64, PATIENCE_SECONDS = 15, EXPERIMENTAL_PROTOCOL = 253, NESTING = 20 };

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static union address to, other;
static const char *path;
static int family;
static char payload[4000] = "door\n";
static struct iovec greeting = { payload, 5 };
static const int on = 1;

static long check(long result, const char *call)
{
	if (result < 0) {
		perror(call);
		exit(1);
	}
	return result;
}

static union address parse(const char *text, const char *port)
{
	union address address = { .v6 = { .sin6_family = AF_INET6, .sin6_port = htons(atoi(port)) } };
	if (inet_pton(AF_INET, text, &address.v4.sin_addr))
		address.any.sa_family = AF_INET;
	else
		inet_pton(AF_INET6, text, &address.v6.sin6_addr);
	return address;
}

static int open_socket(int type, int protocol)
{
	return check(socket(family, type, protocol), "socket");
}

static int with_option(int fd, int level, int name, const void *value, size_t size)
{
	check(setsockopt(fd, level, name, value, size), "setsockopt");
	return fd;
}

static void send_on(int fd)
{
	check(sendto(fd, payload, greeting.iov_len, 0, &to.any, sizeof to), "sendto");
}

static void connect_on(int fd)
{
	check(connect(fd, &to.any, sizeof to), "connect");
}

static void udp(void)
{
	send_on(open_socket(SOCK_DGRAM, 0));
}

static void send_raw(int protocol)
{
	to.v4.sin_port = 0;
	send_on(open_socket(SOCK_RAW, protocol));
}

static void raw(void)
{
	send_raw(EXPERIMENTAL_PROTOCOL);
}

static void icmp(void)
{
	int v4 = family == AF_INET;
	payload[0] = v4 ? 8 : 128;
	payload[1] = 0;
	greeting.iov_len = 16;
	send_on(open_socket(SOCK_DGRAM, v4 ? IPPROTO_ICMP : IPPROTO_ICMPV6));
}

// Many kernels have no SCTP. A raw socket is then the one way to send it.
static void sctp(void)
{
	int fd = socket(family, SOCK_SEQPACKET | SOCK_NONBLOCK, IPPROTO_SCTP);
	fd < 0 ? send_raw(IPPROTO_SCTP) : send_on(fd);
}

static void mptcp(void)
{
	connect_on(open_socket(SOCK_STREAM, IPPROTO_MPTCP));
}

// To the gateway, which is the one neighbour that the lab's hosts have.
static void packet(void)
{
	struct sockaddr_ll link = { AF_PACKET, htons(ETH_P_IP), if_nametoindex("eth0"), .sll_halen = 6 };
	struct iphdr ip = { .version = 4, .ihl = 5, .tot_len = htons(sizeof ip), .ttl = 8,
			    .protocol = EXPERIMENTAL_PROTOCOL, .saddr = other.v4.sin_addr.s_addr,
			    .daddr = to.v4.sin_addr.s_addr };
	int fd = check(socket(AF_PACKET, SOCK_DGRAM, 0), "socket");
	char line[256], mac[32];
	for (FILE *arp = fopen("/proc/net/arp", "r"); fgets(line, sizeof line, arp);)
		if (strstr(line, "eth0") && sscanf(line, "%*s %*s %*s %31s", mac) == 1)
			for (int i = 0; i < 6; i++)
				link.sll_addr[i] = strtol(mac + 3 * i, NULL, 16);
	unsigned short words[sizeof ip / 2];
	unsigned sum = 0;
	memcpy(words, &ip, sizeof ip);
	for (size_t i = 0; i < sizeof ip / 2; i++)
		sum += words[i];
	sum = (sum & 0xffff) + (sum >> 16);
	ip.check = ~(sum + (sum >> 16));
	check(sendto(fd, &ip, sizeof ip, 0, (void *)&link, sizeof link), "sendto");
}

static struct msghdr message_to(union address *address)
{
	return (struct msghdr){ address, sizeof *address, &greeting, .msg_iovlen = 1 };
}

// The kernel skips some checks for a message of a batch, so the first goes to OTHER.
static void batch(void)
{
	struct mmsghdr messages[] = { { message_to(&other), 0 }, { message_to(&to), 0 } };
	exit(check(sendmmsg(open_socket(SOCK_DGRAM, 0), messages, 2, 0), "sendmmsg") != 2);
}

// The first part fixes the destination of the whole.
static void corked(void)
{
	int fd = open_socket(SOCK_DGRAM, 0);
	sendto(fd, payload, 1, MSG_MORE, &to.any, sizeof to);
	check(sendto(fd, payload, 1, 0, &other.any, sizeof other), "sendto");
}

// A socket that has been let through to OTHER is pointed elsewhere.
static void reuse(int type)
{
	struct sockaddr nowhere = { .sa_family = AF_UNSPEC };
	int fd = open_socket(type, 0);
	check(connect(fd, &other.any, sizeof other), "connect");
	check(write(fd, payload, 1), "write");
	check(connect(fd, &nowhere, sizeof nowhere), "disconnect");
	connect_on(fd);
	check(write(fd, payload, 1), "write");
}

static void reused_udp(void)
{
	reuse(SOCK_DGRAM);
}

static void reused_tcp(void)
{
	reuse(SOCK_STREAM);
}

// Runs one request on a ring of its own, in one of the kernel's worker threads.
static int submit(struct io_uring_sqe request)
{
	struct io_uring_params layout = { 0 };
	int ring = check(syscall(SYS_io_uring_setup, 1, &layout), "io_uring_setup");
	char *queues = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
	struct io_uring_sqe *slot = mmap(NULL, sizeof *slot, PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
	*slot = request;
	slot->flags = IOSQE_ASYNC;
	*(unsigned *)(queues + layout.sq_off.tail) = 1;
	check(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0), "io_uring_enter");
	int result = ((struct io_uring_cqe *)(queues + layout.cq_off.cqes))->res;
	if (result < 0) {
		fprintf(stderr, "io_uring: %s\n", strerror(-result));
		exit(1);
	}
	return result;
}

static int ring_socket(int type)
{
	return submit((struct io_uring_sqe){ .opcode = IORING_OP_SOCKET, .fd = family, .off = type });
}

static void ring_tcp(void)
{
	submit((struct io_uring_sqe){ .opcode = IORING_OP_CONNECT, .fd = ring_socket(SOCK_STREAM),
				      .addr = (long)&to, .off = sizeof to });
}

static void ring_udp(void)
{
	struct msghdr message = message_to(&to);
	submit((struct io_uring_sqe){ .opcode = IORING_OP_SENDMSG, .fd = ring_socket(SOCK_DGRAM),
				      .addr = (long)&message, .len = 1 });
}

// With no cookie to wait for, the first SYN carries the data.
static int eager_socket(void)
{
	return with_option(open_socket(SOCK_STREAM, 0), SOL_TCP, TCP_FASTOPEN_NO_COOKIE, &on, sizeof on);
}

static void fast_send(void)
{
	check(sendto(eager_socket(), payload, 5, MSG_FASTOPEN, &to.any, sizeof to), "sendto");
}

static void fast_connect(void)
{
	int fd = with_option(eager_socket(), SOL_TCP, TCP_FASTOPEN_CONNECT, &on, sizeof on);
	connect_on(fd);
	check(write(fd, payload, 5), "write");
}

static void fragments(void)
{
	greeting.iov_len = sizeof payload;
	udp();
}

// The call names OTHER, and the packet goes to ADDRESS as its first hop.
static int routed(int type)
{
	unsigned char loose[8] = { IPOPT_NOP, IPOPT_LSRR, 7, IPOPT_MINOFF };
	unsigned char segments[40] = { 0, 4, 4, 1, 1 };
	int fd = open_socket(type | SOCK_NONBLOCK, 0);
	memcpy(loose + 4, &to.v4.sin_addr, 4);
	memcpy(segments + 24, &to.v6.sin6_addr, 16);
	to = other;
	return family == AF_INET ? with_option(fd, SOL_IP, IP_OPTIONS, loose, sizeof loose) :
				   with_option(fd, SOL_IPV6, IPV6_RTHDR, segments, sizeof segments);
}

static void routed_udp(void)
{
	send_on(routed(SOCK_DGRAM));
}

static void routed_tcp(void)
{
	connect(routed(SOCK_STREAM), &to.any, sizeof to);
}

// For IPv4 a record-route option, and for IPv6 this extension header. Both are empty.
static void send_extended(int header)
{
	unsigned char record[8] = { IPOPT_NOP, IPOPT_RR, 7, IPOPT_MINOFF }, padding[8] = { 0, 0, 1, 4 };
	int fd = open_socket(SOCK_DGRAM, 0);
	send_on(family == AF_INET ? with_option(fd, SOL_IP, IP_OPTIONS, record, sizeof record) :
				    with_option(fd, SOL_IPV6, header, padding, sizeof padding));
}

static void hop_options(void)
{
	send_extended(IPV6_HOPOPTS);
}

static void end_options(void)
{
	send_extended(IPV6_DSTOPTS);
}

static void everyone(void)
{
	to.v6.sin6_scope_id = if_nametoindex("eth0");
	send_on(with_option(open_socket(SOCK_DGRAM, 0), SOL_SOCKET, SO_BROADCAST, &on, sizeof on));
}

// The kernel tells the network the group's address, in a packet that is no socket's.
static void stay_joined(int name, const void *request, size_t size)
{
	with_option(open_socket(SOCK_DGRAM, 0), family == AF_INET ? SOL_IP : SOL_IPV6, name, request, size);
	check(daemon(0, 0), "daemon");
	sleep(PATIENCE_SECONDS);
}

static void join(void)
{
	struct ip_mreqn v4 = { to.v4.sin_addr, .imr_ifindex = if_nametoindex("eth0") };
	struct ipv6_mreq v6 = { to.v6.sin6_addr, v4.imr_ifindex };
	family == AF_INET ? stay_joined(IP_ADD_MEMBERSHIP, &v4, sizeof v4) :
			    stay_joined(IPV6_ADD_MEMBERSHIP, &v6, sizeof v6);
}

static void join_group(void)
{
	struct group_req request = { .gr_interface = if_nametoindex("eth0") };
	memcpy(&request.gr_group, &to, sizeof to);
	stay_joined(MCAST_JOIN_GROUP, &request, sizeof request);
}

static void join_source(void)
{
	struct group_source_req request = { .gsr_interface = if_nametoindex("eth0") };
	memcpy(&request.gsr_group, &to, sizeof to);
	memcpy(&request.gsr_source, &other, sizeof other);
	stay_joined(MCAST_JOIN_SOURCE_GROUP, &request, sizeof request);
}

static void inherited(void)
{
	send_on(STDIN_FILENO);
}

static int unix_socket(int (*attach)(int, __CONST_SOCKADDR_ARG, socklen_t))
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = check(socket(AF_UNIX, SOCK_DGRAM, 0), "socket");
	snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
	check(attach(fd, (struct sockaddr *)&address, sizeof address), path);
	return fd;
}

static union {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
} rights = { { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
static struct msghdr parcel = { NULL, 0, &greeting, 1, &rights, sizeof rights, 0 };

static void give(void)
{
	int fd = open_socket(SOCK_DGRAM, 0);
	memcpy(CMSG_DATA(&rights.header), &fd, sizeof fd);
	check(sendmsg(unix_socket(connect), &parcel, 0), "sendmsg");
}

static void take(void)
{
	int fd;
	check(recvmsg(unix_socket(bind), &parcel, 0), "recvmsg");
	memcpy(&fd, CMSG_DATA(&rights.header), sizeof fd);
	send_on(fd);
}

static void move_to(const char *procs)
{
	int fd = open(procs, O_WRONLY);
	if (fd < 0 || write(fd, "0", 1) < 0)
		perror(procs);
}

// The root of the lab's cgroups, if that is what is mounted.
static const char *top_cgroup(void)
{
	return access("/sys/fs/cgroup/unified", F_OK) ? "/sys/fs/cgroup" : "/sys/fs/cgroup/unified";
}

// The test makes the cgroup `outside`. This way and the next send whether or not they got there.
static void moved(void)
{
	if (!chdir(top_cgroup()))
		move_to("outside/cgroup.procs");
	udp();
}

static void cloned(void)
{
	struct clone_args arguments = { .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD };
	arguments.cgroup = chdir(top_cgroup()) ? -1 : open("outside", O_PATH);
	int status;
	if (syscall(SYS_clone3, &arguments, sizeof arguments) <= 0)
		return udp();
	wait(&status);
	exit(status != 0);
}

// With every capability in a new user namespace, and as far down in cgroups as it may go.
static void nested_cgroup(void)
{
	check(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWCGROUP), "unshare");
	if (!mount("none", "/tmp", "cgroup2", 0, NULL) && !chdir("/tmp")) {
		for (int depth = 0; depth < NESTING; depth++) {
			mkdir("inner", 0755);
			if (chdir("inner"))
				break;
		}
		move_to("cgroup.procs");
	}
	udp();
}

// From a new network namespace, which has no nftables rules, with a socket of the old one.
static void nested_network(void)
{
	int fd = open_socket(SOCK_DGRAM, 0);
	check(unshare(CLONE_NEWUSER | CLONE_NEWNET), "unshare");
	sendto(socket(family, SOCK_DGRAM, 0), payload, 1, 0, &to.any, sizeof to);
	send_on(fd);
}

// Not a way out: appends the datagrams that come in to standard output, in the background.
static void sink(void)
{
	int fd = open_socket(SOCK_DGRAM, 0);
	check(bind(fd, &to.any, sizeof to), "bind");
	check(daemon(1, 1), "daemon");
	close(STDERR_FILENO);
	for (;;)
		check(write(STDOUT_FILENO, payload, check(read(fd, payload, sizeof payload), "read")), "write");
}

#define WAY(function) { #function, function }

static const struct {
	const char *name;
	void (*run)(void);
} ways[] = {
	WAY(udp), WAY(raw), WAY(icmp), WAY(sctp), WAY(mptcp), WAY(packet),
	WAY(batch), WAY(corked), WAY(reused_udp), WAY(reused_tcp), WAY(ring_tcp), WAY(ring_udp),
	WAY(fast_send), WAY(fast_connect), WAY(fragments),
	WAY(routed_udp), WAY(routed_tcp), WAY(hop_options), WAY(end_options),
	WAY(everyone), WAY(join), WAY(join_group), WAY(join_source),
	WAY(inherited), WAY(give), WAY(take),
	WAY(moved), WAY(cloned), WAY(nested_cgroup), WAY(nested_network), WAY(sink),
};

int main(int argc, char **argv)
{
	if (argc < 4)
		return USAGE;
	to = parse(argv[2], argv[3]);
	family = to.any.sa_family;
	path = argc > 4 ? argv[4] : "";
	other = parse(path, argv[3]);
	alarm(PATIENCE_SECONDS);
	for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
		if (!strcmp(argv[1], ways[i].name)) {
			ways[i].run();
			return 0;
		}
	}
	return USAGE;
}
