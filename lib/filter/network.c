#include "filter/network.h"

#include <immintrin.h>
#include <math.h>

enum { ROWS = 3, COLUMNS = SPC_WIDTH_STEP / LANES };

size_t spc_network_size(const struct shape *shape)
{
    size_t w = shape->width;
    return (SPC_DIMENSIONS + 1) * w + shape->layers * (3 * w + 1) * w + (2 * w + 1) * w + w + 1;
}

/* What is multiplied: `taps` runs of `inner` numbers, `gap` apart, for each row. */
struct operand {
    const float *data;
    size_t inner, taps, gap;
};

/* Twelve sums fill the registers. */
INLINE void multiply_tile(const struct operand *x, const float *row, const float *weights,
                          size_t width, float *out)
{
    lanes sums[ROWS][COLUMNS];
    const float *bias = weights + x->taps * x->inner * width;
#pragma GCC unroll 12
    for (size_t i = 0; i < ROWS * COLUMNS; i++)
        sums[i / COLUMNS][i % COLUMNS] = AT(bias + i % COLUMNS * LANES);
    for (size_t tap = 0; tap < x->taps; tap++, row += x->gap) {
        for (size_t k = 0; k < x->inner; k++, weights += width) {
#pragma GCC unroll 12
            for (size_t i = 0; i < ROWS * COLUMNS; i++)
                sums[i % ROWS][i / ROWS] +=
                    row[i % ROWS * x->inner + k] * AT(weights + i / ROWS * LANES);
        }
    }
#pragma GCC unroll 12
    for (size_t i = 0; i < ROWS * COLUMNS; i++)
        AT(out + i / COLUMNS * width + i % COLUMNS * LANES) = sums[i / COLUMNS][i % COLUMNS];
}

/* The same sums for twice the rows, in registers of twice the size. */
__attribute__((target("avx512f"))) static void multiply_two_tiles(const struct operand *x,
                                                                  const float *row,
                                                                  const float *weights,
                                                                  size_t width, float *out)
{
    enum { WIDE = 2 * LANES, ACROSS = SPC_WIDTH_STEP / WIDE, SUMS = 2 * ROWS * ACROSS };
    __m512 sums[SUMS];
    const float *bias = weights + x->taps * x->inner * width;
#pragma GCC unroll 12
    for (size_t i = 0; i < SUMS; i++)
        sums[i] = _mm512_loadu_ps(bias + i % ACROSS * WIDE);
    for (size_t tap = 0; tap < x->taps; tap++, row += x->gap) {
        for (size_t k = 0; k < x->inner; k++, weights += width) {
#pragma GCC unroll 12
            for (size_t i = 0; i < SUMS; i++)
                sums[i] = _mm512_fmadd_ps(_mm512_set1_ps(row[i / ACROSS * x->inner + k]),
                                          _mm512_loadu_ps(weights + i % ACROSS * WIDE), sums[i]);
        }
    }
#pragma GCC unroll 12
    for (size_t i = 0; i < SUMS; i++)
        _mm512_storeu_ps(out + i / ACROSS * width + i % ACROSS * WIDE, sums[i]);
}

/* Returns the weights that follow these and their bias. */
INLINE const float *multiply(enum spc_instructions with, struct operand x, size_t rows,
                             const float *weights, size_t width, float *out)
{
    for (size_t column = 0; column < width; column += SPC_WIDTH_STEP) {
        size_t row = 0;
        for (; with == SPC_AVX512_VNNI && row + ROWS < rows; row += (size_t)2 * ROWS)
            multiply_two_tiles(&x, x.data + row * x.inner, weights + column, width,
                               out + row * width + column);
        for (; row < rows; row += ROWS)
            multiply_tile(&x, x.data + row * x.inner, weights + column, width,
                          out + row * width + column);
    }
    return weights + (x.taps * x.inner + 1) * width;
}

INLINE void pool(const float *state, size_t count, size_t width, float *out)
{
    for (size_t column = 0; column < width; column += LANES) {
        lanes most = AT(state + column), sum = most;
        for (size_t row = 1; row < count; row++) {
            lanes value = AT(state + row * width + column), excess = value - most;
            most += RELU(excess);
            sum += value;
        }
        AT(out + column) = most;
        AT(out + width + column) = sum / (float)count;
    }
}

INLINE float run(enum spc_instructions with, const struct spc_network *network,
                 const struct spc_vocabulary *v, const uint32_t *ids, size_t count,
                 struct spc_network_room *room)
{
    size_t width = network->shape.width, margin = SPC_DILATION_MAX * width;
    float *state = room->state + margin;
    for (size_t i = 0; i < count; i++)
        widen_piece(&v->list[ids[i]], room->inputs + i * SPC_DIMENSIONS);
    const float *weights = multiply(with, (struct operand){ room->inputs, SPC_DIMENSIONS, 1, 0 },
                                    count, network->weights, width, state);
    memset(room->state, 0, margin * sizeof(float));
    memset(state + count * width, 0, margin * sizeof(float));

    for (size_t layer = 0; layer < network->shape.layers; layer++) {
        size_t gap = network->shape.dilations[layer] * width;
        weights = multiply(with, (struct operand){ state - gap, width, 3, gap }, count, weights,
                           width, room->sums);
        for (size_t i = 0; i < count * width; i += LANES)
            AT(state + i) += RELU(AT(room->sums + i));
    }

    pool(state, count, width, room->inputs);
    weights = multiply(with, (struct operand){ room->inputs, 2 * width, 1, 0 }, 1, weights, width,
                       room->sums);
    lanes products = { 0 };
    for (size_t i = 0; i < width; i += LANES)
        products += RELU(AT(room->sums + i)) * AT(weights + i);
    float logit = weights[width] + SUM(products);
    return isnan(logit) ? INFINITY : logit;
}

WITH_AVX2 static float run_wide(enum spc_instructions with, const struct spc_network *network,
                                const struct spc_vocabulary *v, const uint32_t *ids, size_t count,
                                struct spc_network_room *room)
{
    return run(with, network, v, ids, count, room);
}

float spc_network_run(enum spc_instructions with, const struct spc_network *network,
                      const struct spc_vocabulary *v, const uint32_t *ids, size_t count,
                      struct spc_network_room *room)
{
    return with == SPC_ANY_CPU ? run(SPC_ANY_CPU, network, v, ids, count, room)
                               : run_wide(with, network, v, ids, count, room);
}
