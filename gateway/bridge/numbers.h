/* What Postern reserves in its network namespace. */
#pragma once

/* A guest's packets carry MARK_BASE plus their sandbox's number. */
#define MARK_BASE 0x50000000U
#define MARK_MASK 0xff000000U

/* What is bound for the inbound listener, and what that sends back. */
#define MARK_FROM_HOST   0x51000001U
#define MARK_FROM_UPLINK 0x51000002U
#define MARK_TO_CLIENT   0x51000003U

#define ROUTING_TABLE  20564
#define DROP_LOG_GROUP 20564
#define INTAKE_ADDRESS "127.80.79.1"
#define LOOPBACK_INDEX 1 /* the kernel's choice, in every namespace */
