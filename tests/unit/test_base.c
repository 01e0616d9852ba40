#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/cursor.h"
#include "base/encode.h"
#include "base/file.h"
#include "base/map.h"
#include "unit.h"

static void numbers_are_digits_only_and_never_wrap(void **state)
{
    uint64_t value = 0;
    assert_true(slice_to_number(S("65535"), 65535, &value));
    assert_int_equal(value, 65535);
    assert_false(slice_to_number(S("65536"), 65535, &value));

    const char *const refused[] = {"", "-1", "+1", " 1", "1 ", "0x1", "18446744073709551616"};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        CHECK(!slice_to_number(slice_of(refused[i]), UINT64_MAX, &value), "%s", refused[i]);
}

static void a_cursor_stays_failed_after_a_read_past_the_end(void **state)
{
    struct cursor cursor = cursor_over(S("\x01\x02\x05xy"));
    assert_int_equal(cursor_number(&cursor, 2), 0x0102);
    assert_int_equal(cursor_blob(&cursor, 1).len, 0);
    assert_int_equal(cursor_number(&cursor, 1), 0);
    cursor_bytes(&cursor, 0);
    assert_false(cursor_finished(&cursor));
}

static void a_buffer_is_a_queue_whose_size_follows_its_contents(void **state)
{
    uint64_t seed = 1;
    struct buffer buffer = {0};
    size_t added = 0;
    size_t dropped = 0;
    for (int round = 0; round < 2000; round++) {
        for (size_t n = random_below(&seed, 700); n > 0 && buffer_len(&buffer) < 4000; n--)
            buffer_add_char(&buffer, (char)(added++ % 251));
        struct slice front = slice_first(buffer_view(&buffer), random_below(&seed, 600));
        for (size_t i = 0; i < front.len; i++)
            assert_int_equal((unsigned char)front.data[i], dropped++ % 251);
        buffer_drop(&buffer, front.len);
    }
    assert_in_range(buffer.capacity, 1, 8002);
    buffer_free(&buffer);
}

static void appended_text_survives_other_allocations(void **state)
{
    struct arena arena = {0};
    struct slice text = {0};
    for (size_t i = 0; i < 5000; i++) {
        arena_append(&arena, &text, slice_make(&"abc"[i % 3], 1));
        if (i % 700 == 0)
            assert_int_equal((uintptr_t)arena_alloc(&arena, 24) % 16, 0);
    }
    assert_int_equal(text.len, 5000);
    for (size_t i = 0; i < text.len; i++)
        assert_int_equal(text.data[i], "abc"[i % 3]);
    arena_free(&arena);
}

static void a_map_agrees_with_an_array(void **state)
{
    uint64_t seed = 2;
    struct map map = {0};
    char present[500] = {0};
    for (int round = 0; round < 20000; round++) {
        size_t key = random_below(&seed, sizeof present);
        assert_ptr_equal(map_get(&map, MAP_KEY(key)), present[key] ? &present[key] : NULL);
        present[key] = (char)random_below(&seed, 2);
        if (present[key])
            map_put(&map, MAP_KEY(key), &present[key]);
        else
            map_remove(&map, MAP_KEY(key));
    }
    map_each(entry, &map)
        --*(char *)entry->value;
    assert_memory_equal(present, (char[sizeof present]){0}, sizeof present);
    map_free(&map, NULL);
}

static void encodings_match_their_standards(void **state)
{
    static const struct {
        void (*encode)(struct buffer *out, struct slice bytes);
        struct slice in;
        const char *out;
    } rows[] = {
        {encode_base64, SLICE_INIT(""), ""},
        {encode_base64, SLICE_INIT("f"), "Zg=="},
        {encode_base64, SLICE_INIT("fo"), "Zm8="},
        {encode_base64, SLICE_INIT("foo\xff\xfe\xfd"), "Zm9v//79"},
        {encode_percent, SLICE_INIT("a-._~ &=+/\xff"), "a-._~%20%26%3D%2B%2F%FF"},
        {encode_json_string, SLICE_INIT("a\"\\\n\0\x1b\x7f\xc2\x9b"),
         "\"a\\\"\\\\\\u000a\\u0000\\u001b\\u007f\\u00c2\\u009b\""},
        {encode_json_utf8, SLICE_INIT("\xc3\xa9\xf0\x9f\x98\x80"), "\"\\u00e9\\ud83d\\ude00\""},
        {encode_json_utf8, SLICE_INIT("\xc0\xaf\xed\xa0\x80\xe2"),
         "\"\\u00c0\\u00af\\u00ed\\u00a0\\u0080\\u00e2\""},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct buffer out = {0};
        rows[i].encode(&out, rows[i].in);
        assert_slice(buffer_view(&out), rows[i].out);
        buffer_free(&out);
    }
}

static void the_first_writer_of_a_file_wins_and_leaves_no_draft(void **state)
{
    char folder[] = "/tmp/postern-unit-XXXXXX";
    char path[64];
    struct error error;
    struct buffer text = {0};
    struct stat status;
    REQUIRE(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/file", folder);

    assert_true(file_create_once(path, S("first"), 0600, &error));
    assert_true(file_create_once(path, S("second"), 0644, &error));

    assert_true(file_read(path, 5, &text, &error));
    assert_slice(buffer_view(&text), "first");
    assert_false(file_read(path, 4, &text, &error));
    assert_has(error.text, path);
    REQUIRE(stat(path, &status) == 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    assert_int_equal(unlink(path), 0);
    assert_int_equal(rmdir(folder), 0);
    buffer_free(&text);
}

#define MARKED "ZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZ"

struct printing {
    struct buffer buffer;
    struct slice stack;
    bool has_left_some;
};

__attribute__((no_sanitize_address)) static void *print_and_look(void *context)
{
    struct printing *printing = context;
    buffer_reserve(&printing->buffer, KIB); /* or the allocator's calls would do the wiping */
    buffer_printf(&printing->buffer, "%d %s", 1, MARKED);
    size_t run = 0; /* by hand, since a call would write over what is looked for */
    for (size_t i = 0; i < printing->stack.len; i++) {
        run = printing->stack.data[i] == *MARKED ? run + 1 : 0;
        printing->has_left_some |= run == 16;
    }
    buffer_free(&printing->buffer);
    return NULL;
}

static void a_secret_that_is_printed_does_not_stay_on_the_stack(void **state)
{
    char *stack = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct printing printing = {SECRET_BUFFER, slice_make(stack, MIB)};
    pthread_attr_t attributes;
    pthread_t thread;
    assert_int_equal(pthread_attr_init(&attributes), 0);
    assert_int_equal(pthread_attr_setstack(&attributes, stack, MIB), 0);
    assert_int_equal(pthread_create(&thread, &attributes, print_and_look, &printing), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    pthread_attr_destroy(&attributes);
    munmap(stack, MIB);
    assert_false(printing.has_left_some);
}

RUN_TESTS(TEST(numbers_are_digits_only_and_never_wrap),
          TEST(a_cursor_stays_failed_after_a_read_past_the_end),
          TEST(a_buffer_is_a_queue_whose_size_follows_its_contents),
          TEST(a_secret_that_is_printed_does_not_stay_on_the_stack),
          TEST(appended_text_survives_other_allocations), TEST(a_map_agrees_with_an_array),
          TEST(encodings_match_their_standards),
          TEST(the_first_writer_of_a_file_wins_and_leaves_no_draft))
