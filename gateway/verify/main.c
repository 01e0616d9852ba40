#include <signal.h>
#include <stdio.h>

#include "verify/options.h"

static bool is_among(char **arguments, const char *words)
{
    for (; *arguments; arguments++)
        if (slice_is_among(slice_of(*arguments), words))
            return true;
    return false;
}

static enum exit_status dispatch(char **arguments, struct error *error)
{
    static struct probe_options probe;
    static struct witness_options witness; /* its threads outlast this call */
    struct slice command = slice_of(arguments[0]);

    if (is_among(arguments, "--help -h")) {
        fputs(options_help, stdout);
        return EXIT_YES;
    }
    if (is_among(arguments, "--version")) {
        puts("postern-verify " POSTERN_VERSION);
        return EXIT_YES;
    }
    if (slice_equal(command, S("probe")))
        return options_read_probe(&probe, arguments + 1, error) && links_init(error)
                   ? probe_run(&probe)
                   : EXIT_ERROR;
    if (slice_equal(command, S("witness")))
        return options_read_witness(&witness, arguments + 1, error) && links_init(error)
                   ? witness_run(&witness, error)
                   : EXIT_ERROR;
    error_set(error, "the command is probe or witness; see --help");
    return EXIT_ERROR;
}

int main(int argc, char **argv)
{
    struct error error;
    report_name = "postern-verify";
    signal(SIGPIPE, SIG_IGN);
    enum exit_status status = dispatch(argv + (argc > 0), &error);
    if (status != EXIT_ERROR && (fflush(stdout) != 0 || ferror(stdout))) {
        error_set(&error, "cannot write to standard output");
        status = EXIT_ERROR;
    }
    if (status == EXIT_ERROR)
        report("%s", error.text);
    return (int)status;
}
