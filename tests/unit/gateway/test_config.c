#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/base/fields.h"
#include "gateway/base/memory.h"
#include "gateway/config/inifile.h"
#include "gateway/config/setting.h"
#include "sandbox/image/tree.h"
#include "sandbox/smallfile.h"

#define load(...) load_arguments((const char *[]){"serve", __VA_ARGS__, NULL})

static char folder[] = "/tmp/cellgate-config-XXXXXX";
static char *manual;
static gw_error error;

static const char sample[] = "version = 1\n"
                             "# A comment.\n"
                             "listen = [::1]:0\n"
                             "max_sessions = 7 ; seven\n"
                             "\n"
                             "[template sales]\n"
                             "display_name = Ventes \xc3\xa9t\xc3\xa9\n"
                             "code =\n"
                             "    def f():  # kept\n"
                             "        return 'a ; b'\n"
                             "\n"
                             "# dropped\n"
                             "    f()\n"
                             "\n"
                             "cpus = 0.5\n";

static void put(const char *name, kp_span content)
{
    SB_TREE_FD here = open(".", O_DIRECTORY);
    assert_int_equal(sb_tree_write(here, name, content.data, content.size), 0);
}

static gw_config *load_arguments(const char **arguments)
{
    char *argv[32];
    int argc = 0;
    for (; arguments[argc]; argc++)
        argv[argc] = gw_copy_text(arguments[argc]);
    gw_config *config = gw_config_load(argc, argv, &error);
    while (argc)
        free(argv[--argc]);
    return config;
}

static gw_config *parse_bytes(kp_span bytes)
{
    put("c.ini", bytes);
    return load("--config", "c.ini");
}

static gw_config *parse(const char *text)
{
    gw_config *config = parse_bytes(kp_span_of(text));
    if (!config)
        fail_msg("%s", error.message);
    return config;
}

static void assert_refused(gw_config *config, const char *expected)
{
    if (config || !error.status || !strstr(error.message, expected))
        fail_msg("expected \"%s\", got \"%s\"", expected, config ? "success" : error.message);
}

static void assert_json(const json_t *value, const char *expected)
{
    kp_buffer_auto text = {0};
    gw_json_write(&text, value);
    assert_string_equal(text.data, expected);
}

static void assert_in_folder(const char *path, const char *name)
{
    gw_text_auto *expected = gw_config_path(folder, name);
    assert_string_equal(path, expected);
}

static void assert_is_sample(gw_config *given)
{
    gw_config_auto *config = given;
    if (!config)
        fail_msg("%s", error.message);
    assert_string_equal(config->listen, "[::1]:0");
    assert_int_equal(config->max_sessions, 7);
    assert_int_equal(config->template_count, 2);
    const gw_template_config *sales = &config->templates[1];
    assert_string_equal(sales->display_name, "Ventes \xc3\xa9t\xc3\xa9");
    assert_json(sales->seed, "[\"def f():  # kept\\n    return 'a ; b'\\n\\n\\nf()\"]");
    assert_true(sales->limits.cpus == 0.5);
}

static void defaults_are_safe_and_complete(void **state)
{
    (void)state;
    gw_config_auto *config = parse("");
    assert_string_equal(config->listen, "127.0.0.1:8888");
    assert_null(config->token);
    assert_int_equal(*config->state_dir, '/');
    assert_true(config->hibernate_after_s == 900 && config->snapshot_ttl_s == 604800);
    assert_true(config->ttl_s == 0 && config->idle_timeout_s == 0);
    assert_int_equal(config->log_level, GW_LOG_INFO);
    assert_int_equal(config->template_count, 1);
    const gw_template_config *first = config->templates;
    assert_string_equal(first->image, GW_DEFAULT_TEMPLATE);
    assert_memory_equal(&first->limits, &SB_DEFAULT_LIMITS, sizeof first->limits);
    assert_null(first->preload);
    assert_json(first->allow, "[]");
    assert_int_equal(first->pool, 2);
}

static void files_work_however_they_were_saved(void **state)
{
    (void)state;
    static const struct {
        const char *mark, *ending, *indent;
    } forms[] = {{"", "\n", ""}, {"\xef\xbb\xbf", "\r\n", ""}, {"", "\r", ""}, {"", "\n", "\t"}};
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        kp_buffer_auto text = {0};
        kp_buffer_format(&text, "%s%s", forms[i].mark, forms[i].indent);
        for (const char *at = sample; at[1]; at++)
            if (*at == '\n')
                kp_buffer_format(&text, "%s%s", forms[i].ending, forms[i].indent);
            else
                kp_buffer_add(&text, (kp_span){at, 1});
        assert_is_sample(parse_bytes(kp_buffer_span(&text)));
    }
    gw_config_auto *wide = parse_bytes(KP_SPAN("\xff\xfep\0o\0o\0l\0=\0"
                                               "9\0\r\0\n\0"));
    assert_int_equal(wide->pool, 9);
    gw_config_auto *pasted = parse("[template\u00a0a]\nenv.A\u00a0=\u00a0b\u00a0c");
    assert_json(pasted->templates[1].env, "{\"A\":\"b\u00a0c\"}");
    gw_config_auto *loose =
        parse("# caf\xe9\n[Gateway]\n  Max-Sessions: '3'\n[ template \"a\" ] # b");
    assert_int_equal(loose->max_sessions, 3);
    assert_string_equal(loose->templates[1].image, "a");
}

static void templates_take_every_kind_of_value(void **state)
{
    (void)state;
    put("seed.py", KP_SPAN("\xef\xbb\xbfx = 1\r\n"));
    gw_config_auto *config = parse("[template a]\n"
                                   "image = base\nkernel = ir\npool = 3\nmemory_mb = 256\n"
                                   "env.Tz = \"a # b\" # why\nenv.EMPTY =\nenv.RED = #f00\n"
                                   "preload = json,  os.path\n"
                                   "code = y = 2 ; z = 3\ncode_file = seed.py\n"
                                   "allow = a.example:443, *.b.example # web\n"
                                   "allow =\n  c.example\n  # d.example\n"
                                   "mount.here = .\n"
                                   "[template b]\npreload =\n");
    const gw_template_config *a = &config->templates[1];
    assert_string_equal(a->image, "base");
    assert_string_equal(a->kernel, "ir");
    assert_true(a->pool == 3 && a->limits.memory_mb == 256);
    assert_json(a->env, "{\"Tz\":\"a # b\",\"EMPTY\":\"\",\"RED\":\"#f00\"}");
    assert_string_equal(a->preload, "json,os.path");
    assert_json(a->seed, "[\"y = 2 ; z = 3\",\"x = 1\\n\"]");
    assert_json(a->allow, "[\"a.example:443\",\"*.b.example\",\"c.example\"]");
    assert_string_equal(sb_json_text(a->mounts, "here"), folder);
    assert_string_equal(a[1].preload, "");
    assert_int_equal(a[1].pool, 0);
}

static void mistakes_name_the_line_and_the_mend(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"\nmax_sesions = 1", "c.ini:2: There is no setting \"max_sesions\". Did you mean max_s"},
        {"[template a]\nmemory = 1",
         "c.ini:2: There is no setting \"memory\". Did you mean memory_"},
        {"\r\n\r\npool\r\npool = 1", "c.ini:3: Expected KEY = VALUE"},
        {"pool = 1\npool = 2", "c.ini:2: pool is already set on line 1"},
        {"image = a", "c.ini:1: image belongs in a [template NAME] section"},
        {"[template a]\nttl = 1", "c.ini:2: ttl is not a setting of [template a]"},
        {"[templates a]", "c.ini:1: There is no such section"},
        {"[template]", "c.ini:1: Write [template NAME]"},
        {"[template ../a]", "c.ini:1: Write [template NAME]"},
        {"[template a", "c.ini:1: A heading stands alone"},
        {"version = 2\nnew_key = 1", "c.ini:1: This file has version 2"},
        {"version = 1.5", "c.ini:1: version must be 1"},
        {"max_sessions = 0", "c.ini:1: max_sessions must be a whole number from 1 to 100000"},
        {"max_sessions = 1,000", "not \"1,000\""},
        {"ttl = -1", "c.ini:1: ttl must be a time"},
        {"ttl = nan", "c.ini:1: ttl must be a time"},
        {"start_timeout = never", "c.ini:1: start_timeout must be a time"},
        {"listen = 8888", "must be HOST:PORT"},
        {"listen = a:65536", "must be HOST:PORT"},
        {"listen = ::1:80", "must be HOST:PORT"},
        {"token =", "c.ini:1: token must hold"},
        {"token_file = missing", "missing, which cannot be read: No such file"},
        {"[template a]\ncpus = 0,5", "c.ini:2: cpus must be a number from 0.05"},
        {"[template a]\nenv.A = b # c", "c.ini:2: It is not clear"},
        {"[template a]\nenv.A = caf\xe9", "c.ini:2: env.A is not valid UTF-8"},
        {"[template a]\nenv. = b", "c.ini:2: env. needs a variable's name"},
        {"[template a]\npreload = scikit-learn", "c.ini:2: preload takes modules"},
        {"[template a]\nmount... = .", "c.ini:2: mount... needs a folder's name"},
        {"[template a]\nmount.a = c.ini", "which is not a folder"},
        {"[template a]\ncode_file = .", "which is not a regular file"},
        {"[template a]\ncode =\n a\n\n b\nwrong", "c.ini:6: Expected KEY = VALUE"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_refused(parse_bytes(kp_span_of(cases[i][0])), cases[i][1]);
    assert_refused(parse_bytes(KP_SPAN("pool = 1\0\n")), "c.ini is not a text file");
    assert_refused(load("--config", "missing.ini"), "missing.ini cannot be read");
    assert_refused(load("--max-session=1"), "Did you mean --max-sessions?");
    assert_refused(load("--pool"), "--pool needs a value");
    assert_refused(load("--token", "--pool", "1"), "--token needs a value");
    assert_refused(load("--pool", "x"), "--pool must be a whole number");
    assert_refused(load("--config=a", "--config=b"), "--config takes one file");
}

static void a_seed_notebook_gives_the_cells_that_run(void **state)
{
    (void)state;
    put("seed.ipynb", KP_SPAN("{\"nbformat\":4,\"nbformat_minor\":4,\"cells\":["
                              "{\"cell_type\":\"markdown\",\"source\":\"words\"},"
                              "{\"cell_type\":\"code\",\"source\":[\"a = 1\\n\",\"b = 2\"]},"
                              "{\"cell_type\":\"code\",\"source\":\"c = 3\","
                              "\"metadata\":{\"tags\":[\"skip-execution\"]}}]}"));
    gw_config_auto *config = load("--notebook", "seed.ipynb", "--code", "d = 4");
    assert_json(config->templates->seed, "[\"a = 1\\nb = 2\",\"d = 4\"]");
    put("seed.ipynb", KP_SPAN("{"));
    assert_refused(load("--notebook", "seed.ipynb"), "--notebook names seed.ipynb: ");
}

static void an_ephemeral_gateway_never_takes_the_default_state_folder(void **state)
{
    (void)state;
    gw_config_auto *config = load("--ephemeral", "--pool", "0");
    assert_true(config->ephemeral);
    assert_null(config->state_dir);
}

static void every_listed_flag_is_known_and_listed_once(void **state)
{
    (void)state;
    json_auto_t *seen = json_object();
    gw_option option;
    for (size_t i = 0; gw_config_option_at(i, &option); i++) {
        assert_null(json_object_get(seen, option.name));
        json_object_set_new(seen, option.name, json_true());
        kp_buffer_auto flag = {0};
        kp_buffer_format(&flag, "--%s", option.name);
        gw_config_auto *config = load(flag.data);
        assert_true(option.value ? !config && !strstr(error.message, "no flag") : config != NULL);
    }
    assert_true(json_object_get(seen, "max-sessions") && json_object_get(seen, "mount.NAME"));
}

static void times_take_units(void **state)
{
    (void)state;
    gw_config_auto *config = load("--ttl=2d", "--idle-timeout", "1.5 h", "--freeze-after", "never",
                                  "--start-timeout", "500ms", "--interrupt-grace", "3");
    assert_true(config->ttl_s == 172800 && config->idle_timeout_s == 5400);
    assert_true(config->freeze_after_s == 0 && config->start_timeout_s == 0.5);
    assert_true(config->interrupt_grace_s == 3);
}

static void flags_win_over_the_environment_and_that_over_the_file(void **state)
{
    (void)state;
    gw_config_auto *file = parse("token = file\npool = 4\n[template python3]\npool = 5\ncpus = 2");
    assert_string_equal(file->token, "file");
    assert_true(file->pool == 5 && file->templates->pool == 5);
    setenv("CELLGATE_TOKEN", "environment", 1);
    gw_config_auto *environment = load("--config", "c.ini");
    assert_string_equal(environment->token, "environment");
    assert_null(getenv("CELLGATE_TOKEN"));
    setenv("CELLGATE_TOKEN", "again", 1);
    put("token", KP_SPAN("flag\r\n"));
    gw_config_auto *flags = load("--token-file", "token", "--pool", "1", "--pool=0",
                                 "--env.a_b-c=d=e", "--config", "c.ini");
    assert_string_equal(flags->token, "flag");
    assert_true(flags->pool == 0 && flags->templates->pool == 0);
    assert_true(flags->templates->limits.cpus == 2);
    assert_json(flags->templates->env, "{\"a_b-c\":\"d=e\"}");
}

static void paths_start_at_the_file_or_the_current_folder(void **state)
{
    (void)state;
    assert_int_equal(mkdir("etc", 0700), 0);
    put("c.ini", KP_SPAN("state_dir = state"));
    assert_int_equal(rename("c.ini", "etc/c.ini"), 0);
    gw_config_auto *config = load("--config", "etc/c.ini", "--data-dir", "data");
    assert_in_folder(config->state_dir, "etc/state");
    assert_in_folder(config->data_dir, "data");
}

static void the_token_is_wiped_and_never_quoted(void **state)
{
    (void)state;
    char verb[] = "serve", joined[] = "--token=first", name[] = "--token", apart[] = "second";
    gw_config_auto *config = gw_config_load(4, (char *[]){verb, joined, name, apart}, &error);
    assert_string_equal(config->token, "second");
    assert_string_equal(joined, "--token=xxxxx");
    assert_string_equal(apart, "xxxxxx");
    assert_refused(load("--token", "top secret"), "--token must hold");
    assert_null(strstr(error.message, "secret"));
    assert_refused(load("--tokn=secret"), "Did you mean --token?");
    assert_null(strstr(error.message, "secret"));
    assert_refused(parse_bytes(KP_SPAN("token secret")), "c.ini:1");
    assert_null(strstr(error.message, "secret"));
}

static void limits_hold_at_their_edges(void **state)
{
    (void)state;
    kp_buffer_auto text = {0};
    kp_buffer_format(&text, "[template %0*d]\nenv.A = ", GW_NAME_SIZE - 1, 0);
    size_t length = GW_MAX_CONFIG_BYTES - text.size;
    kp_buffer_format(&text, "%0*d", (int)length, 0);
    gw_config_auto *config = parse(text.data);
    assert_int_equal(strlen(config->templates[1].name), GW_NAME_SIZE - 1);
    assert_int_equal(strlen(sb_json_text(config->templates[1].env, "A")), length);
    kp_buffer_add_text(&text, "0");
    assert_refused(parse_bytes(kp_buffer_span(&text)), "c.ini is larger than 1048576 bytes");

    kp_buffer_release(&text);
    kp_buffer_format(&text, "[template %0*d]", GW_NAME_SIZE, 0);
    assert_refused(parse_bytes(kp_buffer_span(&text)), "a name of up to 63");

    kp_buffer_release(&text);
    for (int i = 1; i < GW_MAX_SECTIONS; i++)
        kp_buffer_format(&text, "[template t%d]\n", i);
    gw_config_auto *full = parse(text.data);
    assert_int_equal(full->template_count, GW_MAX_SECTIONS);
    kp_buffer_add_text(&text, "[template more]");
    assert_refused(parse_bytes(kp_buffer_span(&text)), "c.ini:1024: There can be at most 1024");
}

static void a_cut_file_is_read_or_refused_by_line(void **state)
{
    (void)state;
    for (size_t size = 0; size < sizeof sample; size++) {
        gw_config_auto *config = gw_config_new();
        if (!gw_config_parse(config, (kp_span){sample, size}, "c.ini", folder, &error))
            assert_memory_equal(error.message, "c.ini:", 6);
    }
}

static void assert_documented(const gw_setting *settings)
{
    for (const gw_setting *setting = settings; setting->key; setting++) {
        kp_buffer_auto cell = {0};
        kp_buffer_format(&cell, "| `%s%s` |", setting->key,
                         strchr(setting->key, '.') ? "NAME" : "");
        if (setting->fallback && *setting->fallback)
            kp_buffer_format(&cell, " `%s` |", setting->fallback);
        if (!strstr(manual, cell.data))
            fail_msg("docs/configuration.md has no row that starts %s", cell.data);
    }
}

static void the_manual_has_every_key_and_default(void **state)
{
    (void)state;
    assert_documented(gw_gateway_settings);
    for (const gw_section *section = gw_sections; section->kind; section++)
        assert_documented(section->settings);
}

static int enter_folder(void **state)
{
    (void)state;
    SB_TREE_FD top = open(".", O_DIRECTORY);
    size_t size;
    unsetenv("CELLGATE_TOKEN");
    return sb_tree_read(top, "docs/configuration.md", 1 << 20, &manual, &size) < 0 ||
           !mkdtemp(folder) || chdir(folder) < 0;
}

static int remove_folder(void **state)
{
    (void)state;
    free(manual);
    SB_TREE_FD here = open(".", O_DIRECTORY);
    return sb_tree_empty(here) < 0 || rmdir(folder) < 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_safe_and_complete),
        cmocka_unit_test(files_work_however_they_were_saved),
        cmocka_unit_test(templates_take_every_kind_of_value),
        cmocka_unit_test(mistakes_name_the_line_and_the_mend),
        cmocka_unit_test(a_seed_notebook_gives_the_cells_that_run),
        cmocka_unit_test(an_ephemeral_gateway_never_takes_the_default_state_folder),
        cmocka_unit_test(every_listed_flag_is_known_and_listed_once),
        cmocka_unit_test(times_take_units),
        cmocka_unit_test(flags_win_over_the_environment_and_that_over_the_file),
        cmocka_unit_test(paths_start_at_the_file_or_the_current_folder),
        cmocka_unit_test(the_token_is_wiped_and_never_quoted),
        cmocka_unit_test(limits_hold_at_their_edges),
        cmocka_unit_test(a_cut_file_is_read_or_refused_by_line),
        cmocka_unit_test(the_manual_has_every_key_and_default),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
