/* A sandbox by its id, for the commands that ask no gateway. */
#include "ca/store.h"
#include "cli/fleet_parts.h"
#include "supervisor/saved.h"

static struct standing *find_local(const struct config *config, const char *id, struct ca **ca,
                                   struct error *error)
{
    struct standing *standing = saved_standing(config, id, error);
    if (!standing || !ca ||
        (store_prepare(config->state_dir, error) &&
         (*ca = store_open_ca(config->state_dir, id, time(NULL), error))))
        return standing;
    standing_free(standing);
    return NULL;
}

static struct standing *find_in_fleet(const struct config *config, const char *id, struct ca **ca,
                                      struct error *error)
{
    struct fleet_access access = {0};
    struct proposal proposal = {0};
    struct member *member = fleet_access_open(&access, config, error) &&
                                    proposal_open(&proposal, &access.session, error)
                                ? fleet_survey_subject(&proposal, id, ca, error)
                                : NULL;
    struct standing *standing = member ? member->was : NULL;
    if (standing) {
        standing->spec.gateway =
            arena_copy(&standing->arena, slice_of(standing->spec.gateway)).data;
        member->was = NULL;
    }
    proposal_free(&proposal);
    session_close(&access.session);
    return standing;
}

struct standing *cli_find_sandbox(const struct config *config, const char *id, struct ca **ca,
                                  struct error *error)
{
    struct standing *standing = find_local(config, id, ca, error);
    if (standing || !config->fleet.member_count)
        return standing;
    struct error local = *error;
    standing = find_in_fleet(config, id, ca, error);
    if (!standing && (config->sandbox_count || store_has(config->state_dir, id)))
        report("%s", local.text);
    return standing;
}
