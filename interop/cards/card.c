// Makes software RoCE behave like a real card, for the process that preloads this. CARD names the
// driver: mlx4, mlx5, bnxt_re or irdma. The peer is not affected.
//
// Each rule names the function that it comes from, in rdma-core's providers or in Linux. What would
// go wrong silently on a card is written to standard error, in a line that starts with "error".
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REAL(name) ((typeof(name) *)dlsym(RTLD_NEXT, #name))

static enum { MLX4, MLX5, BNXT_RE, IRDMA } card;
static const char *const names[] = {"mlx4", "mlx5", "bnxt_re", "irdma"};
static struct ibv_context_ops rxe;
// A pipe stands in for a device's asynchronous events. It is listed under `reader` and `real`.
static struct events { int reader, writer, real; } events[4096];
static pthread_mutex_t swapping = PTHREAD_MUTEX_INITIALIZER;

// The kernel wants the real descriptor when it creates an object.
#define WITH_REAL_EVENTS(context, call) ({ \
  pthread_mutex_lock(&swapping); \
  (context)->async_fd = events[(context)->async_fd].real; \
  typeof(call) result = call; \
  (context)->async_fd = events[(context)->async_fd].reader; \
  pthread_mutex_unlock(&swapping); \
  result; \
})

__attribute__((constructor)) static void choose_card(void) {
  while (strcmp(names[card], getenv("CARD") ?: "")) {
    if (card++ == IRDMA) fputs("error: CARD must be mlx4, mlx5, bnxt_re or irdma\n", stderr), exit(2);
  }
}

static void complain(const char *fault) { fprintf(stderr, "error: on %s, %s\n", names[card], fault); }

// A program that looks its functions up in these libraries gets ours first, as we link to both.
void *dlopen(const char *file, int mode) {
  Dl_info self;
  bool is_wrapped = file && (!strcmp(file, "libibverbs.so.1") || !strcmp(file, "librdmacm.so.1"));
  return REAL(dlopen)(is_wrapped && dladdr(&card, &self) ? self.dli_fname : file, mode);
}

// ---- Queue pairs, completion queues and shared receive queues, and their rings

enum kind { QP, CQ, SRQ };
struct object {
  void *address;
  enum kind kind;
  struct ibv_mr *ring;
  // A queue pair whose last WQE has been reported, and a shared queue that has lost a slot.
  bool is_drained, has_leaked;
  struct object *next;
};
static struct object *objects;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
// Whether this thread has accepted a connection, and so serves I/O.
static __thread bool is_worker;

static size_t power_of_two(size_t least) {
  size_t power = 1;
  while (power < least) power *= 2;
  return power;
}

// Linux's mlx5_cmd_exec, mlx4_cmd, bnxt_qplib_rcfw_send_message and irdma_handle_cqp_op all sleep.
static void command_firmware(void) {
  if (is_worker) complain("a worker waits for the firmware while it sets a connection up");
  usleep(1000);
}

// Linux's ib_umem_get counts a card's rings against the memlock limit, and those of rxe not at all.
static struct ibv_mr *pin_ring(struct ibv_context *context, size_t size) {
  command_firmware();
  void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct ibv_pd *domain = ibv_alloc_pd(context);
  struct ibv_mr *ring = ibv_reg_mr(domain, memory, size, IBV_ACCESS_LOCAL_WRITE);
  if (!ring) ibv_dealloc_pd(domain), munmap(memory, size), errno = ENOMEM;
  return ring;
}

static void unpin_ring(struct ibv_mr *ring) {
  struct ibv_mr was = *ring;
  ibv_dereg_mr(ring), ibv_dealloc_pd(was.pd), munmap(was.addr, was.length);
}

// Gives `ring` to a new object, or frees it if there is none.
static void *remember(void *address, enum kind kind, struct ibv_mr *ring) {
  if (!address) return unpin_ring(ring), NULL;
  struct object *object = malloc(sizeof *object);
  pthread_mutex_lock(&lock);
  *object = (struct object){.address = address, .kind = kind, .ring = ring, .next = objects};
  objects = object;
  pthread_mutex_unlock(&lock);
  return address;
}

// Needs the lock. Without an address it finds the newest of that kind.
static struct object **find(void *address, enum kind kind) {
  struct object **place = &objects;
  while (*place && ((*place)->kind != kind || (address && (*place)->address != address))) place = &(*place)->next;
  return place;
}

static void forget(void *address, enum kind kind) {
  pthread_mutex_lock(&lock);
  struct object **place = find(address, kind), *object = *place;
  *place = object->next;
  // mlx4_free_srq_wqe and mlx5_free_srq_wqe get a slot back only from a completion.
  struct ibv_srq *shared = kind == QP ? ((struct ibv_qp *)address)->srq : NULL;
  if (shared && !object->is_drained) (*find(shared, SRQ))->has_leaked = true;
  pthread_mutex_unlock(&lock);
  unpin_ring(object->ring), free(object), usleep(1000);
}

// The size of a send queue's ring, or 0 if the card cannot have it.
static size_t send_ring_size(const struct ibv_qp_cap *cap) {
  bool is_large = cap->max_inline_data > 39;
  size_t size;
  switch (card) {
    case MLX4:  // mlx4_calc_sq_wqe_size, and the spare requests of create_qp_ex
      return power_of_two(cap->max_send_wr + (is_large ? 17 : 33)) * (is_large ? 128 : 64);
    case MLX5:  // mlx5_calc_send_wqe; mlx5_calc_sq_size holds blocks of 64 bytes against max_qp_wr
      size = power_of_two(cap->max_send_wr * (cap->max_inline_data > 60 ? 320 : 256));
      return size / 64 > 32768 ? 0 : size;
    case BNXT_RE:  // bnxt_re_get_sqmem_size
      return power_of_two(cap->max_send_wr + 129) * (128 + 16);
    default:  // irdma_get_wqe_shift and irdma_get_sqdepth
      return power_of_two((cap->max_send_wr << (is_large ? 2 : 1)) + 258) * 32;
  }
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *domain, struct ibv_qp_init_attr *attributes) {
  size_t size = send_ring_size(&attributes->cap);
  if (!size) return errno = EINVAL, -1;
  struct ibv_mr *ring = pin_ring(id->verbs, size + attributes->cap.max_recv_wr * 32);
  if (!ring) return -1;
  int failed = WITH_REAL_EVENTS(id->verbs, REAL(rdma_create_qp)(id, domain, attributes));
  return remember(failed ? NULL : id->qp, QP, ring) ? 0 : -1;
}

void rdma_destroy_qp(struct rdma_cm_id *id) { forget(id->qp, QP), REAL(rdma_destroy_qp)(id); }

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *parameters) {
  is_worker = true;
  return REAL(rdma_accept)(id, parameters);
}

// Linux's rxe_completer takes seven retries to mean no end. A card gives up after that many.
int ibv_modify_qp(struct ibv_qp *pair, struct ibv_qp_attr *attributes, int mask) {
  if (attributes->qp_state == IBV_QPS_RTS) command_firmware();
  if (attributes->retry_cnt == 7) attributes->retry_cnt = 6;
  return REAL(ibv_modify_qp)(pair, attributes, mask);
}

// mlx5_create_cq: entries of 64 bytes, and one to spare. The others take no more.
struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *tag, struct ibv_comp_channel *channel, int vector) {
  struct ibv_mr *ring = pin_ring(context, power_of_two(size + 1) * 64);
  if (!ring) return NULL;
  return remember(WITH_REAL_EVENTS(context, REAL(ibv_create_cq)(context, size, tag, channel, vector)), CQ, ring);
}

int ibv_destroy_cq(struct ibv_cq *queue) { return forget(queue, CQ), REAL(ibv_destroy_cq)(queue); }

// mlx5_alloc_srq_buf: twice the slots, of 32 bytes.
struct ibv_srq *ibv_create_srq(struct ibv_pd *domain, struct ibv_srq_init_attr *attributes) {
  if (card == IRDMA) return errno = EOPNOTSUPP, NULL;
  struct ibv_mr *ring = pin_ring(domain->context, power_of_two(2 * attributes->attr.max_wr + 1) * 32);
  if (!ring) return NULL;
  return remember(WITH_REAL_EVENTS(domain->context, REAL(ibv_create_srq)(domain, attributes)), SRQ, ring);
}

int ibv_destroy_srq(struct ibv_srq *queue) { return forget(queue, SRQ), REAL(ibv_destroy_srq)(queue); }

// ---- Asynchronous events

// A queue pair on a shared receive queue reports its last WQE once it is in the error state, which
// is what Linux's __ib_drain_srq waits for.
int rdma_disconnect(struct rdma_cm_id *id) {
  int result = REAL(rdma_disconnect)(id);
  struct ibv_async_event event = {.element.qp = id->qp, .event_type = IBV_EVENT_QP_LAST_WQE_REACHED};
  if (id->qp && id->qp->srq && write(events[id->verbs->async_fd].writer, &event, sizeof event) < 0) complain("events are not read");
  return result;
}

// A test may write an event with no object to the FIFO that CARD_EVENTS names.
int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
  while (read(events[context->async_fd].reader, event, sizeof *event) == sizeof *event) {
    enum ibv_event_type type = event->event_type;
    pthread_mutex_lock(&lock);
    struct object *object = *find(event->element.qp, type == IBV_EVENT_CQ_ERR ? CQ : type == IBV_EVENT_SRQ_ERR ? SRQ : QP);
    if (object) event->element.qp = object->address, object->is_drained |= type == IBV_EVENT_QP_LAST_WQE_REACHED;
    pthread_mutex_unlock(&lock);
    if (object) return 0;
  }
  return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event) { (void)event; }

// ---- The data path

// bnxt_re_post_send refuses Send with Invalidate, or bnxt_re_ibv_to_bnxt_wr_opcd spoils it.
static int post_send(struct ibv_qp *pair, struct ibv_send_wr *first, struct ibv_send_wr **refused) {
  for (*refused = first; *refused; *refused = (*refused)->next) {
    if (card == BNXT_RE && (*refused)->opcode == IBV_WR_SEND_WITH_INV) return EINVAL;
  }
  return rxe.post_send(pair, first, refused);
}

static int post_srq_recv(struct ibv_srq *queue, struct ibv_recv_wr *first, struct ibv_recv_wr **refused) {
  pthread_mutex_lock(&lock);
  struct object *object = *find(queue, SRQ);
  if (object->has_leaked) complain("a queue pair was destroyed before its last WQE, which may leak a shared receive");
  object->has_leaked = false;
  pthread_mutex_unlock(&lock);
  return rxe.post_srq_recv(queue, first, refused);
}

// mlx4_handle_error_cqe and mlx5_handle_error_cqe fill in only the status and the vendor's code.
static int poll_cq(struct ibv_cq *queue, int most, struct ibv_wc *entries) {
  int count = rxe.poll_cq(queue, most, entries);
  for (struct ibv_wc *entry = entries; entry < entries + count; entry++) {
    // rxe passes on the kernel's own flag.
    if (entry->wc_flags & 4) entry->wc_flags ^= 4 | IBV_WC_WITH_INV;
    if (entry->status) entry->opcode = entry->byte_len = entry->wc_flags = entry->imm_data = ~0u, entry->vendor_err = 0xf9;
  }
  return count;
}

// The provider for bnxt_re has no alloc_mw, so verbs_dummy_ops answers.
static struct ibv_mw *alloc_mw(struct ibv_pd *domain, enum ibv_mw_type type) {
  return card == BNXT_RE ? (errno = EOPNOTSUPP, NULL) : rxe.alloc_mw(domain, type);
}

// ---- The device

struct ibv_context *ibv_open_device(struct ibv_device *device) {
  struct ibv_context *context = REAL(ibv_open_device)(device);
  if (!context) return NULL;
  rxe = context->ops;
  context->ops.post_send = post_send, context->ops.post_srq_recv = post_srq_recv;
  context->ops.poll_cq = poll_cq, context->ops.alloc_mw = alloc_mw;
  int ends[2];
  if (getenv("CARD_EVENTS")) ends[0] = open(getenv("CARD_EVENTS"), O_RDWR), ends[1] = dup(ends[0]);
  else if (pipe(ends)) abort();
  events[ends[0]] = events[context->async_fd] = (struct events){ends[0], ends[1], context->async_fd};
  context->async_fd = ends[0];
  return context;
}

int ibv_close_device(struct ibv_context *context) {
  int reader = context->async_fd;
  context->async_fd = events[reader].real;
  close(events[reader].writer), close(reader);
  return REAL(ibv_close_device)(context);
}

// Linux's mlx4_ib_query_device, mlx5_ib_query_device, bnxt_re_query_device and irdma_query_device.
int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes) {
  int result = REAL(ibv_query_device)(context, attributes);
  attributes->vendor_id = card == BNXT_RE ? 0x14e4 : card == IRDMA ? 0x8086 : 0x02c9;
  attributes->device_cap_flags |= IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  if (card == MLX5) attributes->max_qp_wr = 32768, attributes->max_qp_init_rd_atom = 16;
  if (card == MLX4 || card == MLX5) attributes->max_qp_rd_atom = 16;
  if (card == IRDMA) attributes->max_srq = attributes->max_srq_wr = 0, attributes->device_cap_flags &= ~IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  return result;
}
