#include "filter/model.h"

#include <math.h>
#include <sys/param.h>

#include "base/fs.h"
#include "filter/html.h"
#include "filter/network.h"

enum { FILE_MAX = 256 << 20, PIECE_BYTES = 30, PROBES_MAX = 64, ID_BITS = 17 };

__asm__(
    ".pushsection .rodata\n.balign 32\n"
    "builtin_model: .incbin \"lib/filter/vocabulary.bin\"\n.incbin \"lib/filter/networks.bin\"\n"
    "builtin_model_end:\n.popsection");
extern const uint8_t builtin_model[] __attribute__((visibility("hidden"))),
    builtin_model_end[] __attribute__((visibility("hidden")));

struct cursor {
    const uint8_t *at;
    size_t left;
};

static const void *take(struct cursor *c, uint64_t len)
{
    if (len > c->left)
        return NULL;
    c->left -= len;
    c->at += len;
    return c->at - len;
}

static bool take_copy(struct cursor *c, void *to, size_t len)
{
    const void *from = take(c, len);
    return from && memcpy(to, from, len);
}

static bool take_heading(struct cursor *c, const char *name)
{
    char heading[12];
    return take_copy(c, heading, sizeof heading) && memcmp(heading, name, 8) == 0 &&
           memcmp(heading + 8, "\1\0\0\0", 4) == 0;
}

/* A score that is not a number would compare as below every threshold. */
static bool are_moderate(const float *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(numbers[i]) < 1e4F))
            return false;
    return true;
}

static bool take_floats(struct cursor *c, size_t count, const float **out)
{
    return (*out = take(c, count * sizeof(float))) && are_moderate(*out, count);
}

static bool is_width(uint32_t width, uint32_t most)
{
    return width && width <= most && width % SPC_WIDTH_STEP == 0;
}

static bool take_vocabulary(struct cursor *c, struct spc_vocabulary *v)
{
    return take_heading(c, "SPACEVOC") && take_copy(c, &v->pieces, 4) &&
           take_copy(c, &v->slots, 4) && take_copy(c, &v->rows, 4) && take_copy(c, &v->width, 4) &&
           v->pieces >= PIECES_SPECIAL && v->pieces % sizeof(float) == 0 && v->slots &&
           powerof2(v->slots) && is_width(v->width, SPC_ENCODER_WIDTH_MAX) &&
           (v->table = take(c, (uint64_t)v->slots * sizeof *v->table)) &&
           (v->list = take(c, (uint64_t)v->pieces * sizeof *v->list)) &&
           (v->row_bytes = take(c, v->rows * (sizeof(struct spc_row) + v->width / 2)));
}

static bool take_calibration(struct cursor *c, struct calibration *k)
{
    const float *numbers;
    return take_floats(c, sizeof *k / sizeof(float), &numbers) && memcpy(k, numbers, sizeof *k) &&
           k->familiar_discount >= 0 && k->slope >= 0 && k->short_count >= 1 &&
           k->long_count >= k->short_count && k->doubt_below >= 0.01F && k->stop_above >= 0.01F &&
           k->brief_discount >= 0 && k->careful_weight >= 0;
}

static bool take_network(struct cursor *c, struct spc_network *n)
{
    if (!take_copy(c, &n->shape, sizeof n->shape) || !is_width(n->shape.width, SPC_WIDTH_MAX) ||
        n->shape.layers > SPC_LAYERS_MAX)
        return false;
    for (size_t i = 0; i < n->shape.layers; i++)
        if (n->shape.dilations[i] > SPC_DILATION_MAX)
            return false;
    return take_floats(c, spc_network_size(&n->shape), &n->weights);
}

static bool take_matrix(struct cursor *c, size_t inputs, size_t outputs, struct spc_matrix *m)
{
    *m = (struct spc_matrix){ inputs, outputs, .nibbles = take(c, inputs * outputs / 2) };
    return m->nibbles && take_floats(c, outputs, &m->scales) && take_floats(c, outputs, &m->biases);
}

static bool take_layer(struct cursor *c, size_t width, size_t inner, struct spc_layer *l)
{
    return take_matrix(c, width, 2 * width, &l->keys_and_values) &&
           take_matrix(c, width, width, &l->queries) &&
           take_matrix(c, width, width, &l->attended) && take_matrix(c, width, inner, &l->up) &&
           take_matrix(c, inner, width, &l->down) && take_floats(c, 2 * width, &l->first_norm) &&
           take_floats(c, 2 * width, &l->second_norm);
}

static bool take_encoder(struct cursor *c, size_t width, struct spc_encoder *e)
{
    if (!take_copy(c, &e->shape, sizeof e->shape) || !e->shape.layers ||
        e->shape.layers > SPC_LAYERS_MAX || !is_width(e->shape.inner, SPC_ENCODER_INNER_MAX) ||
        !take_floats(c, SPC_PASSAGE_PIECES * width, &e->positions) ||
        !take_matrix(c, SPC_DIMENSIONS, width, &e->hint) || !take_floats(c, 2 * width, &e->norm))
        return false;
    for (size_t i = 0; i < e->shape.layers; i++)
        if (!take_layer(c, width, e->shape.inner, &e->layers[i]))
            return false;
    return take_floats(c, 2 * width + 2, &e->head);
}

int spc_model_parse(const void *data, size_t len, struct spc_model *m, space_error **err)
{
    struct cursor c = { data, len };
    if (!take_vocabulary(&c, &m->vocabulary) || !take_heading(&c, "SPACENET") ||
        !take_calibration(&c, &m->calibration) || !(m->rarities = take(&c, m->vocabulary.pieces)) ||
        !take_network(&c, &m->quick) || !take_network(&c, &m->careful) ||
        !take_encoder(&c, m->vocabulary.width, &m->encoder) || c.left)
        return spc_fail(err, SPACE_ECORRUPT,
                        "it is damaged, or is not a model of this version; make model writes one");
    return 0;
}

DEFINE_CLEANUP(model_freep, struct spc_model, spc_model_free)

int spc_model_open(const char *path, struct spc_model **out, space_error **err)
{
    CLEANUP(model_freep) struct spc_model *model = calloc(1, sizeof *model);
    size_t len = (uintptr_t)builtin_model_end - (uintptr_t)builtin_model;
    if (!model)
        return spc_no_memory(err);
    if (path && !(model->file = spc_read_file(AT_FDCWD, path, FILE_MAX, &len)))
        return spc_fail_errno(err, "read the model '%s'", path);
    int r = spc_model_parse(model->file ?: builtin_model, len, model, err);
    if (r < 0)
        return spc_wrap(err, r, "read the model '%s'", path ?: "in the library");
    if ((r = spc_html_open(&model->html, err)) == 0)
        *out = take_ptr(&model);
    return r;
}

void spc_model_free(struct spc_model *model)
{
    if (!model)
        return;
    free(model->html);
    free(model->file);
    free(model);
}

static uint32_t look_up(const struct spc_vocabulary *v, uint64_t hash)
{
    hash = (hash ^ hash >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    for (uint32_t slot = (uint32_t)(hash >> 24), n = 0; n < PROBES_MAX; slot++, n++) {
        uint32_t entry = v->table[slot & (v->slots - 1)], id = entry % (1U << ID_BITS);
        if (!id || entry >> ID_BITS == hash >> (32 + ID_BITS))
            return id < v->pieces ? id : PIECE_UNKNOWN;
    }
    return PIECE_UNKNOWN;
}

static uint64_t mix(uint64_t hash, uint8_t byte)
{
    return (hash ^ byte) * UINT64_C(0x100000001b3);
}

static bool continues(uint8_t byte)
{
    return (byte & 0xc0) == 0x80;
}

/* The longest piece that text starts with. Returns its length, or 0. */
static size_t match(const struct spc_vocabulary *v, uint64_t hash, const uint8_t *text, size_t len,
                    uint32_t *id)
{
    uint64_t hashes[PIECE_BYTES];
    size_t n = MIN(len, PIECE_BYTES);
    for (size_t i = 0; i < n; i++)
        hashes[i] = hash = mix(hash, text[i]);
    while (n && ((n < len && continues(text[n])) || !(*id = look_up(v, hashes[n - 1]))))
        n--;
    if (n) /* for the quick network, which would otherwise wait for it */
        __builtin_prefetch(&v->list[*id]);
    return n;
}

size_t spc_vocabulary_split(const struct spc_vocabulary *v, const uint8_t *word, size_t len,
                            uint32_t *ids)
{
    const uint64_t empty = UINT64_C(0xcbf29ce484222325);
    size_t count = 0;
    for (size_t at = 0, n; at < len; at += n, count++) {
        n = at ? 0 : match(v, mix(empty, ' '), word, len, &ids[count]);
        if (n || (n = match(v, empty, word + at, len - at, &ids[count])))
            continue;
        ids[count] = PIECE_UNKNOWN;
        while (at + ++n < len && continues(word[at + n]))
            continue;
    }
    return count;
}
