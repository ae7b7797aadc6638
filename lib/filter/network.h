/* A convolutional network that gives a passage one logit. train/network.py is the same in JAX.
 *
 *   h = vectors(ids) * W + b
 *   for each layer, of dilation d:  h += relu([h(t - d), h(t), h(t + d)] * W + b)
 *   logit = relu([max(h), mean(h)] * W + b) * w + b
 *
 * Its weights come in that order, with a row of W for each input. */
#pragma once

#include "filter/model.h"

/* With rows to spare, since products are taken for a multiple of three rows. */
struct spc_network_room {
    float inputs[(SPC_PASSAGE_PIECES + 2) * SPC_WIDTH_MAX];
    float state[(SPC_PASSAGE_PIECES + 2 + 2 * SPC_DILATION_MAX) * SPC_WIDTH_MAX];
    float sums[(SPC_PASSAGE_PIECES + 2) * SPC_WIDTH_MAX];
};

size_t spc_network_size(const struct shape *shape);

/* count is from 1 to SPC_PASSAGE_PIECES. room starts as zeros. */
float spc_network_run(enum spc_instructions with, const struct spc_network *network,
                      const struct spc_vocabulary *vocabulary, const uint32_t *ids, size_t count,
                      struct spc_network_room *room);
