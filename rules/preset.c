/* The catalogue. Its files are our own, so a mistake in one is asserted on. */
#include "rules/preset.h"

#include "rules/preset_parts.h"
#include "rules/syntax.h"

static const struct file {
    const char *name;
    const unsigned char *text;
} files[] = {
#include "rules/preset_files.h"
};

const char *preset_name_at(size_t index)
{
    return index < COUNT_OF(files) ? files[index].name : NULL;
}

static const struct file *find_file(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (slice_equal(slice_of(files[i].name), name))
            return &files[i];
    return NULL;
}

const char *preset_string(setting group, const char *key)
{
    setting s = setting_member(group, key);
    return s ? config_setting_get_string(s) : NULL;
}

static void add_layer(struct preset *preset, const struct file *file)
{
    assert(file && preset->layer_count < PRESET_LAYERS_MAX);
    config_t *tree = &preset->layers[preset->layer_count++];
    struct error error;
    struct reader reader = {.error = &error};
    reader.failed = !syntax_parse(tree, slice_of((const char *)file->text), &error);
    assert(!reader.failed);
    setting root = config_root_setting(tree);
    setting_check_group(&reader, root, "summary extends parameters allow deny credentials");

    const char *base = preset_string(root, "extends");
    if (base)
        add_layer(preset, find_file(slice_of(base)));

    setting parameters = setting_member(root, "parameters");
    for (size_t i = 0; i < setting_member_count(parameters); i++) {
        setting declaration = setting_member_at(parameters, i);
        setting_check_group(&reader, declaration, "type about required example default needs");
        assert(preset->parameter_count < PRESET_PARAMETERS_MAX);
        preset->parameters[preset->parameter_count++] = declaration;
    }
    assert(!reader.failed);
}

bool preset_open(struct preset *preset, struct reader *reader, struct slice name, unsigned line)
{
    const struct file *file = find_file(name);
    if (!file) {
        struct spelling spelling = {.typed = name};
        for (size_t i = 0; i < COUNT_OF(files); i++)
            spelling_consider(&spelling, slice_of(files[i].name));
        reader_fail_unknown(reader, line, "preset", &spelling);
        return false;
    }
    *preset = (struct preset){.name = file->name};
    add_layer(preset, file);
    return true;
}

void preset_close(struct preset *preset)
{
    for (size_t i = 0; i < preset->layer_count; i++)
        config_destroy(&preset->layers[i]);
}

static json_t *describe_parameter(setting declaration)
{
    const char *fallback = preset_string(declaration, "default");
    return json_pack("{s:s, s:s, s:b, s:s, s:s*, s:s*}", "name", config_setting_name(declaration),
                     "type", preset_string(declaration, "type"), "required",
                     setting_member(declaration, "required") != NULL, "about",
                     preset_string(declaration, "about"), "default",
                     fallback && *fallback ? fallback : NULL, "example",
                     preset_string(declaration, "example"));
}

json_t *preset_describe(const char *name, struct error *error)
{
    struct preset preset;
    struct error cause;
    if (!preset_open(&preset, &(struct reader){.error = &cause}, slice_of(name), 1)) {
        error_set(error, "%s", strchr(cause.text, ' ') + 1); /* without the line */
        return NULL;
    }

    json_t *parameters = json_array();
    for (size_t i = 0; i < preset.parameter_count; i++)
        json_array_append_new(parameters, describe_parameter(preset.parameters[i]));
    json_t *description = json_pack(
        "{s:s, s:s, s:o}", "name", preset.name, "summary",
        preset_string(config_root_setting(&preset.layers[0]), "summary"), "parameters", parameters);
    preset_close(&preset);
    return description;
}
