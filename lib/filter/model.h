/* A model file: a vocabulary, then three networks and their calibration. All is little-endian.
 *
 *   "SPACEVOC", version 1, pieces, slots, rows, width      4 bytes each after the name
 *   slots of 4 bytes: 15 bits of a piece's hash above its ID; ID 0 marks an empty one
 *   a struct spc_piece for each piece, and a struct spc_row for each row
 *   "SPACENET", version 1, struct calibration
 *   a byte for each piece, from 0 for the commonest to 255 for a rare one
 *   twice: struct shape, then the floats that network.h lists
 *   the members of struct spc_encoder in order; a matrix is its nibbles, scales and biases
 *
 * A piece that starts a word is hashed with a space before it. A vector of nibbles has its first
 * half in the low bits. */
#pragma once

#include "filter/detect.h"
#include "filter/matrix.h"

enum { PIECE_UNKNOWN, PIECE_START, PIECE_BREAK, PIECE_NUMBER, PIECE_OPAQUE, PIECES_SPECIAL };
enum { SPC_PASSAGE_PIECES = 64, SPC_DIMENSIONS = 64, SPC_BLEND = 4, SPC_WHOLE_SHARE = 128 };
enum { SPC_WIDTH_STEP = 32, SPC_WIDTH_MAX = 256, SPC_LAYERS_MAX = 8, SPC_DILATION_MAX = 8 };
enum { SPC_ENCODER_WIDTH_MAX = 384, SPC_ENCODER_INNER_MAX = MATRIX_INPUTS_MAX };

struct spc_piece {
    uint8_t vector[SPC_DIMENSIONS / 2];
    /* Its vector for the encoder is a blend of these. */
    uint16_t rows[SPC_BLEND];
    uint8_t shares[SPC_BLEND];
};

struct spc_row {
    float scale;
    uint8_t vector[]; /* width nibbles */
};

struct spc_vocabulary {
    uint32_t pieces, slots, rows, width;
    const uint32_t *table;
    const struct spc_piece *list;
    const uint8_t *row_bytes;
};

struct spc_network {
    struct shape {
        uint32_t width, layers, dilations[SPC_LAYERS_MAX];
    } shape;
    const float *weights;
};

struct spc_encoder {
    struct {
        uint32_t layers, inner;
    } shape;
    const float *positions;
    struct spc_matrix hint;
    const float *norm; /* gains, then biases */
    struct spc_layer {
        struct spc_matrix keys_and_values, queries, attended, up, down;
        const float *first_norm, *second_norm;
    } layers[SPC_LAYERS_MAX];
    const float *head; /* each logit's weights, then both biases */
};

/* In logits. cascade.h says how they are used. */
struct calibration {
    float quick_gate, careful_gate, threshold;
    float suspect, familiar_discount, alone_discount;
    float slope, short_count, long_count;
    float doubt_below, stop_above;
    float brief_count, brief_discount, careful_weight;
};

struct spc_model {
    struct spc_vocabulary vocabulary;
    struct calibration calibration;
    const uint8_t *rarities;
    struct spc_network quick, careful;
    struct spc_encoder encoder;
    void *file; /* unless it is the library's own */
    struct spc_html *html;
};

/* Point a model into a file's bytes, which are aligned for floats. */
int spc_model_parse(const void *data, size_t len, struct spc_model *model, space_error **err);

/* Split a word into the longest pieces there are. Returns how many it wrote: at most len. */
size_t spc_vocabulary_split(const struct spc_vocabulary *vocabulary, const uint8_t *word,
                            size_t len, uint32_t *ids);

static inline const struct spc_row *spc_vocabulary_row(const struct spc_vocabulary *v, size_t n)
{
    return (const void *)(v->row_bytes + n * (sizeof(struct spc_row) + v->width / 2));
}

INLINE void widen_piece(const struct spc_piece *piece, float out[static SPC_DIMENSIONS])
{
    for (size_t i = 0; i < SPC_DIMENSIONS / 2; i += 16)
        widen_nibbles(piece->vector + i, out + i, out + SPC_DIMENSIONS / 2 + i);
}
