/* The handlers of the control API's routes. */
#pragma once

#include "supervisor/call.h"

typedef void api_handler(struct call *call);

/* api_gateway.c */
api_handler api_get_status, api_get_metrics, api_reload, api_check_seats, api_revoke_secret;

/* Refuses, since what would grow could not be recorded. */
bool api_refuse_unaudited(struct call *call);

/* Refuses if the secret is not in use, and its files or variables do not serve. */
MUST_CHECK bool api_read_secret(struct call *call, const struct secret_spec *spec);

/* api_events.c */
api_handler api_get_events;

/* api_sandboxes.c */
api_handler api_put_sandbox, api_delete_sandbox, api_put_context, api_rotate_ca, api_lift_narrowing;

/* api_views.c */
api_handler api_list_sandboxes, api_get_sandbox, api_show_outcome;

/* Refuses unless the path names a sandbox. */
MUST_CHECK bool api_has_subject(struct call *call);

enum view_order {
    VIEW_BY_ID,
    VIEW_FILE_FIRST /* in the file's order, and then the API's by id */
};

/* Every sandbox in brief. */
json_t *api_view_all(const struct supervisor *supervisor, enum view_order order);
