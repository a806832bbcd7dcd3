/* Telling the daemon who did what. */
#pragma once

#include <bpf/bpf_core_read.h>

#include "endpoint.h"

#define NANOSECONDS 1000000000ULL
#define MAX_PID_LEVELS 8
#define CROWDED_EVENTS_PER_SECOND 32

/* The inode of the daemon's PID namespace. Set at load. */
volatile const __u32 daemon_pid_namespace;

/* The few fields of the kernel's types that are read. The loader finds their offsets. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common {
	unsigned int inum;
};
struct pid_namespace {
	struct ns_common ns;
};
struct upid {
	int nr;
	struct pid_namespace *ns;
};
struct pid {
	unsigned int level;
	struct upid numbers[];
};
struct task_struct {
	struct task_struct *group_leader;
	struct pid *thread_pid;
	__u64 start_boottime;
	char comm[16];
};
#pragma clang attribute pop

static __always_inline __u32 now(void)
{
	return bpf_ktime_get_boot_ns() / NANOSECONDS;
}

/* Linux 6.1 gives these hooks no helper that numbers a process in a chosen namespace. */
static __always_inline void identify(struct process *process)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct task_struct *leader = BPF_CORE_READ(task, group_leader);
	struct pid *pid = BPF_CORE_READ(leader, thread_pid);
	__u32 deepest = BPF_CORE_READ(pid, level);
	void *numbers = (void *)pid + bpf_core_field_offset(pid->numbers);

	*process = (struct process){ .started = BPF_CORE_READ(leader, start_boottime) };
	bpf_core_read_str(process->name, sizeof(process->name), &leader->comm);
	for (__u32 level = 0; level < MAX_PID_LEVELS && level <= deepest; level++) {
		struct upid *number = numbers + level * bpf_core_type_size(struct upid);

		if (BPF_CORE_READ(number, ns, ns.inum) == daemon_pid_namespace) {
			process->pid = BPF_CORE_READ(number, nr);
			return;
		}
	}
}

/* Lets the daemon find the process behind a DNS query, or behind a datagram that nftables refuses. */
static __always_inline void publish_sender(void *map, const struct stamp *stamp,
					   const struct endpoint *endpoint)
{
	struct sender_key key = { .sandbox = stamp->sandbox, .endpoint = *endpoint };
	struct sender sender = { .time = bpf_ktime_get_boot_ns(), .process = stamp->user };

	bpf_map_update_elem(map, &key, &sender, BPF_ANY);
}

/*
 * All sandboxes share the ring. Once it is half full, each may add only a few
 * events a second, and none that repeats its last. So a flood leaves room for
 * the neighbours, and for the one denial in it that is different.
 */
static __always_inline bool has_room(struct budget *budget, const struct endpoint *to)
{
	bool repeat = same_endpoint(&budget->latest, to);
	__u32 second;

	budget->latest = *to;
	if (bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) < RING_BYTES / 2)
		return true;
	second = now();
	if (budget->second != second) {
		budget->second = second;
		budget->spent = 0;
	}
	return !repeat && budget->spent++ < CROWDED_EVENTS_PER_SECOND;
}

static __always_inline struct event *reserve_event(const struct stamp *stamp, __u8 kind,
						   const struct endpoint *to, bool enforced)
{
	__u64 size = kind == EVENT_NAME ? sizeof(struct name_event) : sizeof(struct event);
	struct event *event = bpf_ringbuf_reserve(&events, size, 0);

	if (!event)
		return NULL;
	__builtin_memset(event, 0, sizeof(*event));
	event->sandbox = stamp->sandbox;
	event->time = bpf_ktime_get_boot_ns();
	event->process = stamp->user;
	event->to = *to;
	event->kind = kind;
	event->enforced = enforced;
	return event;
}

/* An event for the caller to submit, or NULL if the denial could only be counted. */
static __always_inline struct event *reserve_denial(const struct stamp *stamp, __u8 kind,
						    const struct endpoint *to, bool enforced)
{
	struct budget *budget = bpf_map_lookup_elem(&budgets, &stamp->sandbox);
	struct event *event = NULL;

	if (!budget)
		return NULL;
	if (has_room(budget, to))
		event = reserve_event(stamp, kind, to, enforced);
	if (!event)
		__sync_fetch_and_add(&budget->lost, 1);
	return event;
}

static __always_inline bool report(const struct stamp *stamp, __u8 kind, const struct endpoint *to,
				   bool enforced)
{
	struct event *event = reserve_denial(stamp, kind, to, enforced);

	if (!event)
		return false;
	bpf_ringbuf_submit(event, 0);
	return true;
}
