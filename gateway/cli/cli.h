/* What the subcommands share. */
#pragma once

#include <jansson.h>

#include "cli/command.h"
#include "rules/json.h"

extern const struct command command_ca_export;
extern const struct command command_ca_install;
extern const struct command command_ca_rotate;
extern const struct command command_check;
extern const struct command command_complete;
extern const struct command command_demo;
extern const struct command command_diff;
extern const struct command command_explain;
extern const struct command command_fleet_add;
extern const struct command command_fleet_apply;
extern const struct command command_fleet_list;
extern const struct command command_fleet_move;
extern const struct command command_fleet_remove;
extern const struct command command_fleet_reseal;
extern const struct command command_fleet_reset;
extern const struct command command_fleet_rotate_ca;
extern const struct command command_fleet_show;
extern const struct command command_fleet_status;
extern const struct command command_import_kit;
extern const struct command command_init;
extern const struct command command_learn;
extern const struct command command_log;
extern const struct command command_manual;
extern const struct command command_presets;
extern const struct command command_relay;
extern const struct command command_reload;
extern const struct command command_run;
extern const struct command command_sandbox_add;
extern const struct command command_sandbox_context;
extern const struct command command_sandbox_list;
extern const struct command command_sandbox_park;
extern const struct command command_sandbox_remove;
extern const struct command command_sandbox_reset;
extern const struct command command_sandbox_set_policy;
extern const struct command command_sandbox_show;
extern const struct command command_secret_revoke;
extern const struct command command_serve;
extern const struct command command_status;

#define SYSTEM_CONFIG "/etc/postern/postern.cfg"
#define USER_CONFIG   "/.config/postern/postern.cfg" /* below $HOME */

/* The first of the usual places for the configuration. */
const char *cli_default_config_path(struct arena *arena);

/* Reads `path`, or if that is NULL, the first of the usual places. */
struct config *cli_load_config(const char *path, struct error *error);

/* How a sandbox of the file, of the API or of the fleet stands; and unless `ca` is NULL, its CA,
 * which is made if need be. The caller frees both. */
struct ca;
struct standing *cli_find_sandbox(const struct config *config, const char *id, struct ca **ca,
                                  struct error *error);

/* Prints one line, and releases `json`. */
void cli_print_json(json_t *json);

/* Prints a diff, as diff_json() gives it, for people. */
void cli_print_diff(const json_t *diff);
