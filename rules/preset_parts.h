/* What the files that expand `use` share with each other, and with the policy's reader. */
#pragma once

#include "rules/setting.h"

enum {
    PRESET_LAYERS_MAX = 2,
    PRESET_PARAMETERS_MAX = 8
};

struct preset {
    const char *name;                   /* static */
    config_t layers[PRESET_LAYERS_MAX]; /* its own file, then the one that it extends */
    size_t layer_count;
    setting parameters[PRESET_PARAMETERS_MAX]; /* their declarations */
    size_t parameter_count;
};

/* On success the caller ends it with preset_close(). `line` is blamed for an unknown name. */
MUST_CHECK bool preset_open(struct preset *preset, struct reader *reader, struct slice name,
                            unsigned line);
void preset_close(struct preset *preset);

/* A string member of a group in a preset's file, or NULL. */
const char *preset_string(setting group, const char *key);

/* What an entry of `use` gives one parameter. Each value is valid for the parameter's type, so it
 * means only itself wherever a preset puts it. A flag that is off has none. */
struct argument {
    const char *name;
    struct words values;
};

/* Fills in one argument for each of the preset's parameters. */
void preset_read_arguments(struct reader *reader, const struct preset *preset, setting entry,
                           struct argument *out);

/* Makes `out` a policy's settings: the "allow", "deny" and "credentials" that `use` stands for,
 * each on the line of its entry. They are not validated yet. The caller always destroys `out`. */
void preset_expand(struct reader *reader, setting use, config_t *out);

/* The name of the preset that such a rule or credential came from; NULL for any other setting. */
const char *preset_origin(setting item);

/* These take out of a policy, before it is indexed, what its presets say twice. What is left
 * permits and sends the same, and two bindings that still overlap are in real conflict. */
void preset_merge_rules(struct policy *policy);
void preset_merge_bindings(struct policy *policy);
