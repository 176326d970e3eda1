// What a program in C does with libibverbs, to compare the bridge with.
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <string.h>

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;
	for (int i = 0; list && list[i]; i++)
		if (strcmp(ibv_get_device_name(list[i]), name) == 0)
			context = ibv_open_device(list[i]);
	if (list)
		ibv_free_device_list(list);
	return context;
}

bool open_and_close(const char *name)
{
	struct ibv_context *context = open_device(name);
	if (!context)
		return false;
	struct ibv_device_attr limits;
	bool opened = ibv_query_device(context, &limits) == 0;
	ibv_close_device(context);
	return opened;
}

// The queue pair lasts as long as the process.
struct ibv_qp *ready_qp(const char *name, int entries, int depth, int inline_size)
{
	struct ibv_context *context = open_device(name);
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	struct ibv_cq *cq = pd ? ibv_create_cq(context, entries, NULL, NULL, 0) : NULL;
	struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {depth, 1, 1, 1, inline_size}};
	struct ibv_qp *qp = cq ? ibv_create_qp(pd, &init) : NULL;
	for (int state = IBV_QPS_INIT; qp && state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = {.qp_state = state, .port_num = 1};
		if (ibv_modify_qp(qp, &attr, IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0)))
			return NULL;
	}
	return qp;
}

bool post_and_poll(struct ibv_qp *qp, int rounds, const void *payload, int size)
{
	struct ibv_sge segment = {(uintptr_t)payload, size};
	struct ibv_send_wr *refused, request = {
		.sg_list = &segment, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE};
	for (int i = 0; i < rounds; i++) {
		struct ibv_wc completion;
		request.wr_id = i;
		if (ibv_post_send(qp, &request, &refused) || ibv_poll_cq(qp->send_cq, 1, &completion) != 1 || completion.wr_id != i)
			return false;
	}
	return true;
}
