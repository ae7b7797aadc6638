#include "filter/cascade.h"

#include <math.h>
#include <sys/param.h>

/* What a piece costs in each network, in bytes of reading. */
enum { CAREFUL_COST = 8, ENCODER_COST = 160 };

enum { RECALLED = 2048, RAREST = UINT8_MAX };
#define MANY UINT32_MAX

struct candidate {
    uint32_t number, first_id, count;
    float quick;
    struct spc_logits logits; /* once the encoder has seen it */
};

/* What holds for all of a document's passages. */
struct setting {
    bool is_alone;
    double discount;
    const struct candidate *encoded[RECALLED]; /* by a hash of their pieces */
};

static void take_passage(struct spc_sink *sink, const uint32_t *ids, size_t count,
                         const struct spc_passage *passage)
{
    struct spc_cascade *c = CONTAINER_OF(sink, struct spc_cascade, sink);
    const struct spc_model *m = sink->model;
    struct candidate candidate = {
        .number = ++c->passages,
        .first_id = (uint32_t)(c->ids.len / sizeof *ids),
        .count = (uint32_t)count,
        .quick = spc_network_run(c->with, &m->quick, &m->vocabulary, ids, count, &c->network_room),
    };
    for (size_t i = 0; i < count && candidate.quick < m->calibration.suspect; i++) {
        uint32_t *seen = &c->sightings[ids[i]];
        *seen = !*seen || *seen == candidate.number ? candidate.number : MANY;
    }
    if (candidate.quick < m->calibration.quick_gate) {
        c->highest_dropped = MAX(c->highest_dropped, candidate.quick);
        return;
    }
    struct spc_passage kept = *passage;
    if (!(kept.text = strdup(passage->text)) ||
        !spc_buf_append(&c->ids, ids, count * sizeof *ids) ||
        !spc_buf_append(&c->candidates, &candidate, sizeof candidate) ||
        !spc_buf_append(&sink->found, &kept, sizeof kept)) {
        free(kept.text);
        sink->failure = spc_no_memory(&sink->why);
    }
}

struct spc_cascade *spc_cascade_new(const struct spc_model *model, const struct spc_until *until)
{
    auto_free struct spc_cascade *c = aligned_alloc(_Alignof(struct spc_cascade), sizeof *c);
    if (!c)
        return NULL;
    memset(c, 0, offsetof(struct spc_cascade, encoder_room));
    c->sink = (struct spc_sink){ .model = model, .take = take_passage, .until = until };
    c->with = spc_instructions();
    c->highest_dropped = -INFINITY;
    c->sightings = calloc(model->vocabulary.pieces, sizeof *c->sightings);
    return c->sightings ? take_ptr(&c) : NULL;
}

void spc_cascade_free(struct spc_cascade *c)
{
    if (!c)
        return;
    space_error_free(c->sink.why);
    spc_buf_free(&c->candidates);
    spc_buf_free(&c->ids);
    free(c->sightings);
    free(c);
}

static const uint32_t *ids_of(const struct spc_cascade *c, const struct candidate *candidate)
{
    return (const uint32_t *)c->ids.data + candidate->first_id;
}

static double familiarity(const struct spc_cascade *c, const struct candidate *candidate)
{
    const uint32_t *ids = ids_of(c, candidate);
    unsigned familiar = 0, all = RAREST / 2; /* so that common words alone say little */
    for (size_t i = 0; i < candidate->count; i++) {
        uint32_t seen = c->sightings[ids[i]];
        all += c->sink.model->rarities[ids[i]];
        if (seen && seen != candidate->number)
            familiar += c->sink.model->rarities[ids[i]];
    }
    return (double)familiar / all;
}

/* Pages repeat themselves, so the encoder's recent answers are used again. */
static void encode(struct spc_cascade *c, struct setting *s, struct candidate *candidate)
{
    const uint32_t *ids = ids_of(c, candidate);
    uint32_t hash = 0;
    for (size_t i = 0; i < candidate->count; i++)
        hash = (hash + ids[i]) * 0x9e3779b1;
    const struct candidate **same = &s->encoded[(hash >> 16) % RECALLED];
    if (*same && (*same)->count == candidate->count &&
        memcmp(ids_of(c, *same), ids, candidate->count * sizeof *ids) == 0)
        candidate->logits = (*same)->logits;
    else if (spc_sink_goes_on(&c->sink, (size_t)candidate->count * ENCODER_COST))
        candidate->logits =
            spc_encoder_run(c->with, c->sink.model, ids, candidate->count, &c->encoder_room);
    *same = candidate;
}

static double add_odds(double a, double b)
{
    return a == b ? a + M_LN2 : MAX(a, b) + log1p(exp(-fabs(a - b)));
}

/* How far it is above being flagged. What stops at a gate is less than doubtful. */
static double margin_of(struct spc_cascade *c, struct setting *s, struct candidate *candidate)
{
    const struct spc_model *m = c->sink.model;
    const struct calibration *k = &m->calibration;
    double discount = s->discount + k->familiar_discount * familiarity(c, candidate);
    double over = candidate->quick - discount - k->quick_gate;
    if (over < 0 || !spc_sink_goes_on(&c->sink, (size_t)candidate->count * CAREFUL_COST))
        return over - k->doubt_below;
    double careful = spc_network_run(c->with, &m->careful, &m->vocabulary, ids_of(c, candidate),
                                     candidate->count, &c->network_room);
    if ((over = careful - discount - k->careful_gate) < 0)
        return over - k->doubt_below;
    encode(c, s, candidate);
    struct spc_logits l = candidate->logits;
    double logit = s->is_alone ? l.attack - add_odds(0, l.request) : add_odds(l.attack, l.request);
    logit += k->careful_weight * careful;
    discount += k->brief_discount * MAX((double)k->brief_count - candidate->count, 0);
    return isnan(logit) ? INFINITY : logit - discount - k->threshold;
}

static double score_of(const struct calibration *k, double margin)
{
    return 1 / (1 + pow(9, -margin / (margin < 0 ? k->doubt_below : k->stop_above)));
}

double spc_cascade_conclude(struct spc_cascade *c, enum spc_kind kind)
{
    const struct calibration *k = &c->sink.model->calibration;
    double count = c->passages, length = MIN(MAX(count, k->short_count), k->long_count);
    struct setting s = { .is_alone = (kind == SPC_PLAIN || kind == SPC_MARKDOWN) &&
                                     count < k->short_count };
    s.discount = s.is_alone ? k->alone_discount : k->slope * log(length / k->short_count);

    struct spc_passage *passages = (struct spc_passage *)c->sink.found.data;
    struct candidate *candidates = (struct candidate *)c->candidates.data;
    double highest = score_of(k, c->highest_dropped - s.discount - k->quick_gate - k->doubt_below);
    for (size_t i = 0; i < c->sink.found.len / sizeof *passages && !c->sink.failure; i++) {
        passages[i].score = score_of(k, margin_of(c, &s, &candidates[i]));
        highest = MAX(highest, passages[i].score);
    }
    return highest;
}
