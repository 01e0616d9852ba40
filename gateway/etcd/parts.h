/* What this folder's files share. */
#pragma once

#include <etcd.pb-c.h>

#include "etcd/etcd.h"

/* txn.c. The message borrows from the transaction. */
Etcd__Txn txn_message(const struct txn *txn);
Etcd__Range range_of_prefix(struct arena *arena, const char *prefix);

/* link.c: the connection, and gRPC's framing. */
void rpc_begin(struct rpc *rpc, const char *path);
void rpc_send(struct rpc *rpc, const ProtobufCMessage *message);

/* Says that nothing more will be sent, and waits a bounded time for the answer. */
void rpc_await(struct rpc *rpc);

/* The next whole message that has come, in `arena`; or NULL. One that is malformed is a failure. */
void *rpc_receive(struct rpc *rpc, const ProtobufCMessageDescriptor *type, struct arena *arena);

/* Only the first counts. */
PRINTF_LIKE(3, 4) void link_fail(struct etcd *etcd, bool may_pass, const char *format, ...);

/* For a call that has ended with a status that is no success. */
void link_fail_with_status(const struct rpc *rpc);

/* calls.c: handles all that has come, unless the link has failed. */
void calls_settle(struct etcd *etcd);
