// This program runs libibverbs' verbs for the Go test, one for each message.
// An object's name in a message is its address here. Each reply starts with an
// error number. vendor_test.go has the other half of each function.
#define _GNU_SOURCE
#include "wire.h"

#include <endian.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { MAX_CHAIN = 600, MAX_SEGMENTS = 64, MAX_POLL = 64, PATIENCE_SECONDS = 120 };

static struct message in, out;
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_comp_channel channel;
static int channel_input;

static uint64_t word(void) { return take(&in); }
static void *object(void) { return (void *)word(); }

static int made(void *object)
{
	put(&out, (uintptr_t)object);
	return object ? 0 : errno ?: EINVAL;
}

static int open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	if (!devices || !devices[0])
		return ENODEV;
	if (!(context = ibv_open_device(devices[0])) || !(pd = ibv_alloc_pd(context)))
		return errno ?: EINVAL;

	int ends[2];
	if (pipe(ends))
		return errno;
	channel = (struct ibv_comp_channel){.context = context, .fd = ends[0]};
	channel_input = ends[1];
	return 0;
}

static struct ibv_xrcd *xrc_domain(void)
{
	static struct ibv_xrcd *domain;
	struct ibv_xrcd_init_attr attributes = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = -1};
	return domain = domain ?: ibv_open_xrcd(context, &attributes);
}

static int create_cq(void)
{
	struct ibv_cq_init_attr_ex attributes = {.cqe = word()};
	struct ibv_cq *cq;
	if (word()) {
		attributes.wc_flags = (IBV_WC_STANDARD_FLAGS & ~(IBV_WC_EX_WITH_SLID | IBV_WC_EX_WITH_SL)) |
				      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
		cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &attributes));
	} else {
		cq = ibv_create_cq(context, attributes.cqe, NULL, NULL, 0);
	}
	int error = made(cq);
	put(&out, cq ? cq->cqe : 0);
	return error;
}

static int resize_cq(void)
{
	struct ibv_cq *cq = object();
	int error = ibv_resize_cq(cq, word());
	ibv_poll_cq(cq, 0, NULL); // only then does mlx5 tell the adapter that it has passed the marker
	put(&out, cq->cqe);
	return error;
}

static int arm_cq(void)
{
	struct ibv_cq *cq = object();
	return ibv_req_notify_cq(cq, word());
}

// The kernel's record of an event is the address of the CQ.
static int cq_event(void)
{
	struct ibv_cq *cq = object();
	void *cq_context;
	if (write(channel_input, &cq, sizeof cq) < 0 || ibv_get_cq_event(&channel, &cq, &cq_context))
		return errno;
	return 0;
}

static void put_completion(const struct ibv_wc *wc, uint64_t timestamp)
{
	uint64_t fields[] = {
		wc->wr_id, wc->status, wc->vendor_err, wc->qp_num, wc->opcode, wc->byte_len, wc->wc_flags,
		wc->wc_flags & IBV_WC_WITH_INV ? wc->invalidated_rkey : be32toh(wc->imm_data),
		wc->src_qp, wc->slid, wc->sl, wc->dlid_path_bits, wc->pkey_index, timestamp,
	};
	for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
		put(&out, fields[i]);
}

// Only the extended interface gives timestamps.
static int poll_with_timestamps(struct ibv_cq_ex *cq, int room)
{
	int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});
	if (error)
		return error == ENOENT ? 0 : EIO;
	do {
		struct ibv_wc wc = {.wr_id = cq->wr_id, .status = cq->status, .qp_num = ibv_wc_read_qp_num(cq)};
		if (wc.status) {
			wc.vendor_err = ibv_wc_read_vendor_err(cq);
			put_completion(&wc, 0);
			continue;
		}
		wc.opcode = ibv_wc_read_opcode(cq);
		wc.byte_len = ibv_wc_read_byte_len(cq);
		wc.wc_flags = ibv_wc_read_wc_flags(cq);
		wc.imm_data = ibv_wc_read_imm_data(cq);
		wc.src_qp = ibv_wc_read_src_qp(cq);
		wc.dlid_path_bits = ibv_wc_read_dlid_path_bits(cq);
		put_completion(&wc, ibv_wc_read_completion_ts(cq));
	} while (--room && !(error = ibv_next_poll(cq)));
	ibv_end_poll(cq);
	return error && error != ENOENT ? EIO : 0;
}

static int poll_cq(void)
{
	struct ibv_cq *cq = object();
	int room = word();
	if (room > MAX_POLL)
		die("a poll is too large");
	if (word())
		return poll_with_timestamps((struct ibv_cq_ex *)cq, room);

	struct ibv_wc completions[MAX_POLL] = {0};
	int count = ibv_poll_cq(cq, room, completions);
	for (int i = 0; i < count; i++)
		put_completion(&completions[i], 0);
	return count < 0 ? EIO : 0;
}

static int create_srq(void)
{
	struct ibv_srq_init_attr_ex attributes = {.pd = pd};
	attributes.attr.max_wr = word();
	attributes.attr.max_sge = word();
	struct ibv_srq *srq;
	if ((attributes.cq = object())) {
		attributes.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
		attributes.srq_type = IBV_SRQT_XRC;
		attributes.xrcd = xrc_domain();
		srq = ibv_create_srq_ex(context, &attributes);
	} else {
		srq = ibv_create_srq(pd, (struct ibv_srq_init_attr *)&attributes);
	}
	int error = made(srq);
	put(&out, attributes.attr.max_wr);
	put(&out, attributes.attr.max_sge);
	return error;
}

static int destroy_srq(void) { return ibv_destroy_srq(object()); }

// These are all that package verbs offers on a type of queue pair.
static uint64_t operations(enum ibv_qp_type type)
{
	uint64_t all = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
	if (type != IBV_QPT_UD)
		all |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	if (type == IBV_QPT_RC)
		all |= IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
		       IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	return all;
}

static int create_qp(void)
{
	struct ibv_qp_init_attr_ex attributes = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
	struct ibv_qp_cap *caps = &attributes.cap;
	uint32_t *capacities[] = {
		&caps->max_send_wr, &caps->max_recv_wr, &caps->max_send_sge, &caps->max_recv_sge, &caps->max_inline_data};
	enum { CAPACITIES = sizeof capacities / sizeof *capacities };

	attributes.qp_type = word();
	attributes.sq_sig_all = word();
	attributes.send_cq = object();
	attributes.recv_cq = object();
	attributes.srq = object();
	for (int i = 0; i < CAPACITIES; i++)
		*capacities[i] = word();
	if (word()) {
		attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attributes.send_ops_flags = operations(attributes.qp_type);
	}

	// With a PD alone, this is ibv_create_qp.
	struct ibv_qp *qp = ibv_create_qp_ex(context, &attributes);
	int error = made(qp);
	put(&out, qp ? qp->qp_num : 0);
	for (int i = 0; i < CAPACITIES; i++)
		put(&out, *capacities[i]);
	return error;
}

static struct ibv_ah_attr take_path(void)
{
	struct ibv_ah_attr path = {0};
	size_t size;
	memcpy(path.grh.dgid.raw, take_bytes(&in, &size), sizeof path.grh.dgid.raw);
	path.grh.flow_label = word();
	path.grh.sgid_index = word();
	path.grh.hop_limit = word();
	path.grh.traffic_class = word();
	path.dlid = word();
	path.sl = word();
	path.src_path_bits = word();
	path.static_rate = word();
	path.is_global = word();
	path.port_num = word();
	return path;
}

static int modify_qp(void)
{
	struct ibv_qp *qp = object();
	int mask = word();
	struct ibv_qp_attr attributes = {0};
	attributes.qp_state = word();
	attributes.port_num = word();
	attributes.dest_qp_num = word();
	attributes.path_mtu = word();
	attributes.ah_attr = take_path();
	return ibv_modify_qp(qp, &attributes, mask);
}

static int destroy_qp(void) { return ibv_destroy_qp(object()); }

static int create_ah(void)
{
	struct ibv_ah_attr path = take_path();
	return made(ibv_create_ah(pd, &path));
}

static int take_count(int limit)
{
	uint64_t count = word();
	if (count > limit)
		die("a list is too long");
	return count;
}

static int take_segments(struct ibv_sge *segments)
{
	int count = take_count(MAX_SEGMENTS);
	for (int i = 0; i < count; i++) {
		segments[i].addr = word();
		segments[i].length = word();
		segments[i].lkey = word();
	}
	return count;
}

static struct ibv_sge chain_segments[MAX_CHAIN][MAX_SEGMENTS];

static void take_send(struct ibv_send_wr *request)
{
	request->wr_id = word();
	request->opcode = word();
	request->send_flags = word();
	request->imm_data = htobe32(word());
	uint32_t invalidate = word();
	if (request->opcode == IBV_WR_SEND_WITH_INV || request->opcode == IBV_WR_LOCAL_INV)
		request->invalidate_rkey = invalidate;
	request->qp_type.xrc.remote_srqn = word();

	uint64_t address = word(), key = word(), compare_add = word(), swap = word();
	struct ibv_ah *ah = object();
	uint32_t qp = word(), qkey = word();
	if (ah)
		request->wr.ud = (typeof(request->wr.ud)){ah, qp, qkey};
	else if (request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		request->wr.atomic = (typeof(request->wr.atomic)){address, compare_add, swap, key};
	else
		request->wr.rdma = (typeof(request->wr.rdma)){address, key};

	request->num_sge = take_segments(request->sg_list);
	size_t size;
	void *payload = take_bytes(&in, &size);
	if (size) {
		request->send_flags |= IBV_SEND_INLINE;
		request->sg_list[0] = (struct ibv_sge){(uintptr_t)payload, size};
		request->num_sge = 1;
	}
}

static int post_send(void)
{
	static struct ibv_send_wr chain[MAX_CHAIN];
	struct ibv_qp *qp = object();
	int count = take_count(MAX_CHAIN);
	for (int i = 0; i < count; i++) {
		chain[i] = (struct ibv_send_wr){.sg_list = chain_segments[i], .next = i + 1 < count ? &chain[i + 1] : NULL};
		take_send(&chain[i]);
	}
	struct ibv_send_wr *refused = chain;
	int error = ibv_post_send(qp, chain, &refused);
	put(&out, error ? refused - chain : count);
	return error;
}

static int post_receives(void)
{
	static struct ibv_recv_wr chain[MAX_CHAIN];
	void *queue = object();
	int count = take_count(MAX_CHAIN);
	for (int i = 0; i < count; i++) {
		chain[i] = (struct ibv_recv_wr){.sg_list = chain_segments[i], .next = i + 1 < count ? &chain[i + 1] : NULL};
		chain[i].wr_id = word();
		chain[i].num_sge = take_segments(chain_segments[i]);
	}
	struct ibv_recv_wr *refused = chain;
	int error = in.kind == POST_SRQ ? ibv_post_srq_recv(queue, chain, &refused) : ibv_post_recv(queue, chain, &refused);
	put(&out, error ? refused - chain : count);
	return error;
}

static uint64_t nanoseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// The completions are in the ring already, put there by another process. They
// are read once before the clock starts, so that they are in this one's cache.
static int time_sends(void)
{
	struct ibv_qp *qp = object();
	int count = word();
	size_t size;
	void *payload = take_bytes(&in, &size);
	struct ibv_sge segment = {(uintptr_t)payload, size};
	struct ibv_send_wr *refused, request = {
		.sg_list = &segment, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE};
	const volatile char *ring = object();
	for (size_t offset = 0, ring_size = word(); offset < ring_size; offset += 64)
		(void)ring[offset];

	uint64_t start = nanoseconds();
	for (int i = 0; i < count; i++) {
		struct ibv_wc completion;
		request.wr_id = i;
		if (ibv_post_send(qp, &request, &refused) || ibv_poll_cq(qp->send_cq, 1, &completion) != 1 ||
		    completion.wr_id != i)
			return EIO;
	}
	put(&out, nanoseconds() - start);
	return 0;
}

static int (*const verbs[])(void) = {
	[OPEN] = open_device,
	[CREATE_CQ] = create_cq,
	[RESIZE_CQ] = resize_cq,
	[ARM_CQ] = arm_cq,
	[CQ_EVENT] = cq_event,
	[POLL_CQ] = poll_cq,
	[CREATE_SRQ] = create_srq,
	[POST_SRQ] = post_receives,
	[DESTROY_SRQ] = destroy_srq,
	[CREATE_QP] = create_qp,
	[MODIFY_QP] = modify_qp,
	[POST_SEND] = post_send,
	[POST_RECV] = post_receives,
	[DESTROY_QP] = destroy_qp,
	[CREATE_AH] = create_ah,
	[TIME_SENDS] = time_sends,
};

// The arguments are the arena's address in the test, and its size.
int main(int argc, char **argv)
{
	if (argc != 3)
		die("want an address and a size");
	arena = atol(argv[1]);
	arena_size = atol(argv[2]);
	if (syscall(SYS_mmap, arena, arena_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED_NOREPLACE, ARENA, 0) != arena)
		die("cannot map the arena");

	for (;;) {
		receive(&in);
		if (in.kind >= sizeof verbs / sizeof *verbs || !verbs[in.kind])
			die("unknown verb");
		begin(&out, REPLY);
		put(&out, 0);
		alarm(PATIENCE_SECONDS); // a provider that spins must not outlive the test
		errno = 0;
		out.words[0] = abs(verbs[in.kind]());
		alarm(0);
		report_stores();
		transmit(&out);
	}
}
