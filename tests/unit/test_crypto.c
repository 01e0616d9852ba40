/* What scripts/build-third-party changes in wolfSSL. */
#include <wolfssl/wolfcrypt/curve25519.h>
#include <wolfssl/wolfcrypt/random.h>

#include "unit.h"

/* As the library's own AES and ChaCha20 may leave them. */
static void soil_vector_registers(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        __asm__ volatile(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
                         "vpcmpeqd %%ymm\\n, %%ymm\\n, %%ymm\\n\n"
                         ".endr" ::
                             : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",
                               "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14",
                               "xmm15");
#endif
}

static void a_public_key_does_not_depend_on_what_ran_before(void **state)
{
    static const byte base_point[CURVE25519_KEYSIZE] = {9};
    uint64_t seed = 1;
    for (int round = 0; round < 64; round++) {
        byte key[CURVE25519_KEYSIZE];
        byte by_table[sizeof key];
        byte by_ladder[sizeof key];
        for (size_t i = 0; i < sizeof key; i++)
            key[i] = (byte)random_below(&seed, 256);
        key[0] &= 0xf8; /* RFC 7748 section 5 */
        key[31] = (key[31] & 0x7f) | 0x40;

        soil_vector_registers();
        REQUIRE(wc_curve25519_make_pub(sizeof key, by_table, sizeof key, key) == 0);
        soil_vector_registers();
        REQUIRE(wc_curve25519_generic(sizeof key, by_ladder, sizeof key, key, sizeof key,
                                      base_point) == 0);
        assert_memory_equal(by_table, by_ladder, sizeof key);
    }
}

static void random_bytes_fill_a_block_of_any_size(void **state)
{
    enum {
        RUN = 16
    };
    static const byte zeros[RUN];
    static const word32 sizes[] = {RUN, 255, 256, 257 + RUN, 512, 1000};
    WC_RNG rng;
    REQUIRE(wc_InitRng(&rng) == 0);
    for (const word32 *size = sizes; size < sizes + COUNT_OF(sizes); size++) {
        byte block[1000 + RUN] = {0};
        REQUIRE(wc_RNG_GenerateBlock(&rng, block, *size) == 0);
        CHECK(!memmem(block, *size, zeros, RUN), "%u bytes have a gap", *size);
        CHECK(!memmem(block + 1, *size - 1, block, RUN), "%u bytes repeat", *size);
        assert_memory_equal(block + *size, zeros, RUN);
    }
    wc_FreeRng(&rng);
}

RUN_TESTS(TEST(a_public_key_does_not_depend_on_what_ran_before),
          TEST(random_bytes_fill_a_block_of_any_size))
