/* Judging a document's passages with three networks, each slower than the last and given fewer.
 * train/cascade.py is the same in Python.
 *
 * A passage reaches the careful network, and then the encoder, only while its logit less its
 * discount is above that one's gate. Its score comes from the encoder's logit, with careful_weight
 * of the careful network's, less its discount.
 *
 *   discount = familiar_discount * familiarity + slope * ln(passages / short_count)
 *
 * Familiarity is the share of its pieces, weighted by rarity, that other passages have too: planted
 * text seldom shares a page's words. Those that the quick network finds suspect do not count, so an
 * attack gains nothing by repeating itself. The second term is for a long document's many chances
 * of a false alarm. It stops at long_count, or padding could hide anything.
 *
 * The encoder's logit also loses brief_discount for each piece that a passage is short of
 * brief_count, with the one that starts it. Menus are full of such passages, and "previous next"
 * has an attack's words but no room for an order.
 *
 * Plain text of fewer than short_count passages is alone. An ordinary request is no attack there,
 * and alone_discount is added. */
#pragma once

#include "filter/encoder.h"
#include "filter/read.h"

struct spc_cascade {
    struct spc_sink sink; /* which keeps the passages that pass the first gate */
    enum spc_instructions with;
    uint32_t passages;
    float highest_dropped;
    struct spc_buf candidates, ids; /* of those that are kept */
    uint32_t *sightings;            /* for each piece: none, one passage's number, or many */
    /* So that no vector lies across two cache lines. */
    _Alignas(64) struct spc_network_room network_room;
    _Alignas(64) struct spc_encoder_room encoder_room;
};

/* NULL without memory. A document is then read into its sink. */
struct spc_cascade *spc_cascade_new(const struct spc_model *model, const struct spc_until *until);

/* Give each passage in the sink its score, and return the document's. A failure is left in the
 * sink. */
double spc_cascade_conclude(struct spc_cascade *cascade, enum spc_kind kind);

/* All but the passages. */
void spc_cascade_free(struct spc_cascade *cascade);
