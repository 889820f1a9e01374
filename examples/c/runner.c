/* A backproof runner in float32: an LSTM, forward and backward, and SGD with momentum.
 * The equations and their symbols are those of docs/reference.md.
 */
#include "backproof.h"

typedef struct Weight {
    const char *node, *name;
    const bp_tensor *initial;
    float *value, *grad, *velocity;
    struct Weight *next;
} Weight;

/* One direction of one layer. Absent biases are NULL. */
typedef struct {
    Weight *W, *U, *b, *d;
    int reverse;
    size_t features, row, column; /* its input's size, and its offsets in h_n and in y */
    float *gates, *h_before, *c_before, *c_after; /* kept for the backward pass */
} Sweep;

typedef struct {
    const char *name;
    size_t units, layers, directions, biases;
    int time_major, return_sequences;
    float dropout;
    float *h, *c; /* the states, which run from initial to final and may carry over */

    size_t batch, time, *lengths;
    Sweep *sweeps;
    float **x; /* each layer's input, then the top layer's output */
    float *mask;
} Lstm;

static float *zeros(bp_case *bp, size_t rows, size_t columns) {
    return bp_floats(bp, NULL, bp_product(bp, rows, columns));
}

static float sigmoid(float z) { return 1 / (1 + expf(-z)); }

/* The kernels, which know nothing of the files. */

/* z += x W + b, for one row x. */
static void project(size_t rows, size_t columns, const float *x, const Weight *W, const Weight *b,
                    float *z) {
    for (size_t j = 0; j < columns; j++) {
        for (size_t k = 0; k < rows; k++) z[j] += x[k] * W->value[k * columns + j];
        if (b) z[j] += b->value[j];
    }
}

/* Adds to dx and to the gradients of W and b. */
static void project_backward(size_t rows, size_t columns, const float *x, Weight *W, Weight *b,
                             const float *dz, float *dx) {
    for (size_t j = 0; j < columns; j++) {
        for (size_t k = 0; k < rows; k++) {
            dx[k] += dz[j] * W->value[k * columns + j];
            W->grad[k * columns + j] += x[k] * dz[j];
        }
        if (b) b->grad[j] += dz[j];
    }
}

/* The row, in any sequence, of a sweep's k-th step over a sample. */
static size_t position(const Lstm *m, const Sweep *s, size_t sample, size_t k) {
    size_t t = s->reverse ? m->lengths[sample] - 1 - k : k;
    return m->time_major ? t * m->batch + sample : sample * m->time + t;
}

static void sweep_forward(const Lstm *m, Sweep *s, size_t sample, const float *x, float *y) {
    size_t n = m->units;
    float *h = m->h + s->row + sample * n, *c = m->c + s->row + sample * n;
    for (size_t k = 0; k < m->lengths[sample]; k++) {
        size_t at = position(m, s, sample, k);
        float *z = s->gates + at * 4 * n;
        memcpy(s->h_before + at * n, h, n * sizeof *h);
        memcpy(s->c_before + at * n, c, n * sizeof *c);
        project(s->features, 4 * n, x + at * s->features, s->W, s->b, z);
        project(n, 4 * n, h, s->U, s->d, z);
        for (size_t u = 0; u < n; u++) {
            float i = z[u] = sigmoid(z[u]);
            float f = z[n + u] = sigmoid(z[n + u]);
            float g = z[2 * n + u] = tanhf(z[2 * n + u]);
            float o = z[3 * n + u] = sigmoid(z[3 * n + u]);
            s->c_after[at * n + u] = c[u] = f * c[u] + i * g;
            y[at * m->directions * n + s->column + u] = h[u] = o * tanhf(c[u]);
        }
    }
}

/* dh and dc come in as the gradients of the sample's final state, and leave as the initial's. */
static void sweep_backward(const Lstm *m, Sweep *s, size_t sample, const float *x, const float *dy,
                           float *dh, float *dc, float *dx) {
    size_t n = m->units;
    for (size_t k = m->lengths[sample]; k-- > 0;) {
        size_t at = position(m, s, sample, k);
        float *dz = s->gates + at * 4 * n; /* each gate gives way to its gradient */
        for (size_t u = 0; u < n; u++) {
            float i = dz[u], f = dz[n + u], g = dz[2 * n + u], o = dz[3 * n + u];
            float squashed = tanhf(s->c_after[at * n + u]);
            dh[u] += dy[at * m->directions * n + s->column + u];
            dc[u] += dh[u] * o * (1 - squashed * squashed);
            dz[u] = dc[u] * g * i * (1 - i);
            dz[n + u] = dc[u] * s->c_before[at * n + u] * f * (1 - f);
            dz[2 * n + u] = dc[u] * i * (1 - g * g);
            dz[3 * n + u] = dh[u] * squashed * o * (1 - o);
            dc[u] *= f;
            dh[u] = 0;
        }
        project_backward(s->features, 4 * n, x + at * s->features, s->W, s->b, dz,
                         dx + at * s->features);
        project_backward(n, 4 * n, s->h_before + at * n, s->U, s->d, dz, dh);
    }
}

/* Dropout on a layer's output, which is also its own backward pass. */
static void drop(const Lstm *m, size_t layer, float *y) {
    size_t size = m->batch * m->time * m->directions * m->units;
    if (!m->mask || layer + 1 == m->layers) return;
    for (size_t i = 0; i < size; i++) y[i] *= m->mask[layer * size + i] / (1 - m->dropout);
}

/* Where, in h_n, element i of a y without a time axis lies. */
static size_t last_output(const Lstm *m, size_t i) {
    size_t n = m->units, sample = i / (m->directions * n), direction = i / n % m->directions;
    return (((m->layers - 1) * m->directions + direction) * m->batch + sample) * n + i % n;
}

typedef struct {
    float rescale, clip_value, l2, weight_decay, momentum;
    int nesterov, rate_inside;
} Sgd;

static void sgd_update(const Sgd *o, float lr, Weight *weight) {
    float *w = weight->value, *v = weight->velocity;
    float inside = o->rate_inside ? -lr : 1, outside = o->rate_inside ? 1 : -lr;
    for (size_t i = 0; i < weight->initial->size; i++) {
        float g = o->rescale * weight->grad[i];
        if (o->clip_value && fabsf(g) > o->clip_value) g = copysignf(o->clip_value, g);
        g += o->l2 * w[i];
        w[i] -= lr * o->weight_decay * w[i];
        v[i] = o->momentum * v[i] + inside * g;
        w[i] += outside * (o->nesterov ? o->momentum * v[i] + inside * g : v[i]);
    }
}

/* Reading the case. */

static void require(bp_case *bp, int condition, const char *reason) {
    if (!condition) bp_unsupported(bp, reason);
}

static Lstm read_lstm(bp_case *bp, const bp_json *node) {
    const bp_json *o = bp_get(bp, node, "options", BP_OBJECT);
    require(bp, bp_is(bp, o, "activation", "tanh") && bp_is(bp, o, "gate_activation", "sigmoid"),
            "the activations are tanh and sigmoid");
    require(bp, !bp_number(bp, o, "recurrent_dropout"), "there is no recurrent dropout");
    require(bp, bp_is(bp, o, "padded_output", "zeros") && bp_is(bp, o, "output_order", "input"),
            "outputs are in the input's order, with zeros in the padding");
    Lstm m = {
        .name = bp_string(bp, node, "name"),
        .units = bp_size(bp, o, "units"),
        .layers = bp_size(bp, o, "layers"),
        .directions = bp_is(bp, o, "direction", "bidirectional") ? 2 : 1,
        .biases = bp_size(bp, o, "biases"),
        .time_major = bp_flag(bp, o, "time_major"),
        .return_sequences = bp_flag(bp, o, "return_sequences"),
        .dropout = (float)bp_number(bp, o, "dropout"),
    };
    if (!m.units || !m.layers) bp_fail(bp, "the LSTM has no units or no layers");
    m.x = bp_alloc(bp, m.layers + 1, sizeof *m.x);
    m.sweeps = bp_alloc(bp, m.layers * m.directions, sizeof *m.sweeps);
    for (size_t k = 0; k < m.layers * m.directions; k++)
        m.sweeps[k].reverse = k % m.directions || bp_is(bp, o, "direction", "reverse");
    return m;
}

static Sgd read_sgd(bp_case *bp, const bp_json *optimizer) {
    const bp_json *o = bp_get(bp, optimizer, "options", BP_OBJECT);
    require(bp, bp_is(bp, optimizer, "kind", "sgd"), "the only optimizer is SGD");
    require(bp, !bp_number(bp, o, "clip_norm"), "there is no clipping by norm");
    return (Sgd){
        .rescale = (float)bp_number(bp, o, "rescale"),
        .clip_value = (float)bp_number(bp, o, "clip_value"),
        .l2 = (float)bp_number(bp, o, "l2"),
        .weight_decay = (float)bp_number(bp, o, "weight_decay"),
        .momentum = (float)bp_number(bp, o, "momentum"),
        .nesterov = bp_flag(bp, o, "nesterov"),
        .rate_inside = bp_is(bp, o, "rate_placement", "inside"),
    };
}

static Weight *read_weights(bp_case *bp) {
    Weight *list = NULL;
    for (const bp_tensor *t = bp->given; t; t = t->next) {
        char *node = bp_alloc(bp, strlen(t->name) + 1, 1);
        int name_at = 0;
        if (sscanf(t->name, "initial/%[^/]/weight/%n", node, &name_at) < 1 || !name_at) continue;
        const char *name = t->name + name_at;
        Weight *w = bp_alloc(bp, 1, sizeof *w);
        *w = (Weight){.node = node, .name = name, .initial = t, .next = list};
        w->value = bp_floats(bp, t, t->size);
        w->grad = zeros(bp, 1, t->size);
        const bp_tensor *velocity = bp_find(bp, "initial/%s/slot/%s.velocity", node, name);
        w->velocity = bp_floats(bp, velocity, t->size);
        list = w;
    }
    return list;
}

/* One of the k-th sweep's weights, which must have `rows` rows of four gates. */
static Weight *sweep_weight(bp_case *bp, const Lstm *m, Weight *list, size_t k, const char *name,
                            size_t rows) {
    const bp_tensor *t = bp_need(bp, "initial/%s/weight/%s_l%zu%s", m->name, name,
                                 k / m->directions, k % m->directions ? "_reverse" : "");
    while (list && list->initial != t) list = list->next;
    if (!list || t->size != bp_product(bp, 4, bp_product(bp, rows, m->units)))
        bp_fail(bp, "'%s' does not fit the LSTM", t->name);
    return list;
}

/* The steps. */

static const bp_tensor *input(bp_case *bp, const Lstm *m, int step, const char *name) {
    return bp_find(bp, "%d/%s/input/%s", step, m->name, name);
}

static const bp_tensor *upstream(bp_case *bp, const Lstm *m, int step, const char *name) {
    return bp_find(bp, "%d/%s/upstream/%s", step, m->name, name);
}

static void read_inputs(bp_case *bp, Lstm *m, Weight *weights, int step, int training, int carry) {
    const bp_tensor *x = bp_need(bp, "%d/%s/input/x", step, m->name);
    if (x->rank != 3) bp_fail(bp, "'%s' is not a batch of sequences", x->name);
    if (carry && m->batch != x->shape[m->time_major]) bp_fail(bp, "there is no state to carry");
    m->batch = x->shape[m->time_major];
    m->time = x->shape[!m->time_major];
    m->x[0] = bp_floats(bp, x, x->size);

    const bp_tensor *lengths = input(bp, m, step, "lengths");
    m->lengths = bp_alloc(bp, m->batch, sizeof *m->lengths);
    for (size_t sample = 0; sample < m->batch; sample++) {
        double length = lengths ? bp_at(bp, lengths, sample) : (double)m->time;
        if (!(length >= 1 && length <= (double)m->time)) bp_fail(bp, "a length is out of range");
        m->lengths[sample] = (size_t)length;
    }

    size_t n = m->units, rows = m->batch * m->time, sweeps = m->layers * m->directions;
    for (size_t k = 0; k < sweeps; k++) {
        Sweep *s = &m->sweeps[k];
        s->features = k < m->directions ? x->shape[2] : m->directions * n;
        s->row = k * m->batch * n;
        s->column = k % m->directions * n;
        s->W = sweep_weight(bp, m, weights, k, "kernel", s->features);
        s->U = sweep_weight(bp, m, weights, k, "recurrent_kernel", n);
        if (m->biases > 0) s->b = sweep_weight(bp, m, weights, k, "bias", 1);
        if (m->biases > 1) s->d = sweep_weight(bp, m, weights, k, "recurrent_bias", 1);
        s->gates = zeros(bp, rows, 4 * n);
        s->h_before = zeros(bp, rows, n);
        s->c_before = zeros(bp, rows, n);
        s->c_after = zeros(bp, rows, n);
    }
    if (!carry) {
        m->h = bp_floats(bp, input(bp, m, step, "h0"), sweeps * m->batch * n);
        m->c = bp_floats(bp, input(bp, m, step, "c0"), sweeps * m->batch * n);
    }
    m->mask = NULL;
    if (training && m->dropout)
        m->mask = bp_floats(bp, bp_need(bp, "%d/%s/input/dropout_mask", step, m->name),
                            (m->layers - 1) * rows * m->directions * n);
}

static void lstm_forward(bp_case *bp, Lstm *m, int step) {
    size_t width = m->directions * m->units;
    for (size_t layer = 0; layer < m->layers; layer++) {
        Sweep *first = m->sweeps + layer * m->directions;
        float *y = m->x[layer + 1] = zeros(bp, m->batch * m->time, width);
        for (Sweep *s = first; s < first + m->directions; s++)
            for (size_t sample = 0; sample < m->batch; sample++)
                sweep_forward(m, s, sample, m->x[layer], y);
        drop(m, layer, y);
    }

    if (m->return_sequences) {
        const size_t *axes = input(bp, m, step, "x")->shape, shape[] = {axes[0], axes[1], width};
        bp_put(bp, 3, shape, m->x[m->layers], "%d/%s/output/y", step, m->name);
    } else {
        float *y = zeros(bp, m->batch, width);
        for (size_t i = 0; i < m->batch * width; i++) y[i] = m->h[last_output(m, i)];
        bp_put(bp, 2, (size_t[]){m->batch, width}, y, "%d/%s/output/y", step, m->name);
    }
    size_t state[] = {m->layers * m->directions, m->batch, m->units};
    bp_put(bp, 3, state, m->h, "%d/%s/output/h_n", step, m->name);
    bp_put(bp, 3, state, m->c, "%d/%s/output/c_n", step, m->name);
}

/* Only an input that was given has a gradient. */
static void put_dx(bp_case *bp, const Lstm *m, int step, const char *name, const float *dx) {
    const bp_tensor *t = input(bp, m, step, name);
    if (t) bp_put(bp, t->rank, t->shape, dx, "%d/%s/dx/%s", step, m->name, name);
}

static void lstm_backward(bp_case *bp, Lstm *m, Weight *weights, int step) {
    size_t rows = m->batch * m->time, width = m->directions * m->units;
    size_t states = m->layers * m->batch * width;
    const bp_tensor *given = upstream(bp, m, step, "y");
    float *dy = bp_floats(bp, m->return_sequences ? given : NULL, rows * width);
    float *dh = bp_floats(bp, upstream(bp, m, step, "h_n"), states);
    float *dc = bp_floats(bp, upstream(bp, m, step, "c_n"), states);
    if (given && !m->return_sequences)
        for (size_t i = 0; i < m->batch * width; i++)
            dh[last_output(m, i)] += (float)bp_at(bp, given, i);

    for (Weight *w = weights; w; w = w->next) memset(w->grad, 0, w->initial->size * sizeof(float));
    for (size_t layer = m->layers; layer-- > 0;) {
        Sweep *first = m->sweeps + layer * m->directions;
        float *dx = zeros(bp, rows, first->features);
        drop(m, layer, dy);
        for (Sweep *s = first; s < first + m->directions; s++)
            for (size_t sample = 0; sample < m->batch; sample++) {
                size_t row = s->row + sample * m->units;
                sweep_backward(m, s, sample, m->x[layer], dy, dh + row, dc + row, dx);
            }
        dy = dx;
    }

    put_dx(bp, m, step, "x", dy);
    put_dx(bp, m, step, "h0", dh);
    put_dx(bp, m, step, "c0", dc);
    for (Weight *w = weights; w; w = w->next)
        bp_put(bp, w->initial->rank, w->initial->shape, w->grad, "%d/%s/grad/%s", step, w->node,
               w->name);
}

static void lstm_step(bp_case *bp, Lstm *m, Weight *weights, int step, const bp_json *settings) {
    int training = bp_is(bp, settings, "mode", "train");
    read_inputs(bp, m, weights, step, training, bp_flag(bp, settings, "carry"));
    lstm_forward(bp, m, step);
    if (training && (upstream(bp, m, step, "y") || upstream(bp, m, step, "h_n") ||
                     upstream(bp, m, step, "c_n")))
        lstm_backward(bp, m, weights, step);
}

static void read_gradient(bp_case *bp, Weight *w, int step) {
    require(bp, !bp_find(bp, "%d/%s/rows/%s", step, w->node, w->name), "gradients are dense");
    w->grad = bp_floats(bp, bp_need(bp, "%d/%s/grad/%s", step, w->node, w->name), w->initial->size);
}

static void put_update(bp_case *bp, const Sgd *sgd, const Weight *w, int step) {
    const bp_tensor *t = w->initial;
    bp_put(bp, t->rank, t->shape, w->value, "%d/%s/weight/%s", step, w->node, w->name);
    if (!sgd->momentum) return;
    bp_put(bp, t->rank, t->shape, w->velocity, "%d/%s/slot/%s.velocity", step, w->node, w->name);
}

static void run(bp_case *bp) {
    const bp_json *node = bp_get(bp, bp->spec, "nodes", BP_ARRAY)->first;
    const bp_json *optimizer = bp_optional(bp->spec, "optimizer");
    require(bp, !strcmp(bp->dtype, "float32"), "the only dtype is float32");
    require(bp, !bp_get(bp, bp->spec, "mesh", BP_OBJECT)->count, "there is no sharding");
    require(bp, !node || (!node->next && bp_is(bp, node, "op", "lstm")),
            "the only model is one LSTM node");
    require(bp, !bp_optional(bp->spec, "loss"), "there are no losses");
    Lstm lstm = node ? read_lstm(bp, node) : (Lstm){0};
    Sgd sgd = optimizer ? read_sgd(bp, optimizer) : (Sgd){0};
    Weight *weights = read_weights(bp);

    const bp_json *settings = bp_get(bp, bp->spec, "steps", BP_ARRAY)->first;
    for (int step = 0; settings; settings = settings->next, step++) {
        if (node) lstm_step(bp, &lstm, weights, step, settings);
        if (!bp_optional(settings, "learning_rate")) continue;
        for (Weight *w = weights; w; w = w->next) {
            if (!node) read_gradient(bp, w, step);
            sgd_update(&sgd, (float)bp_number(bp, settings, "learning_rate"), w);
            if (bp_flag(bp, settings, "checked")) put_update(bp, &sgd, w, step);
        }
    }
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s REQUEST RESPONSE\n", argv[0]);
        return 2;
    }
    bp_case *bp = bp_open(argv[1], argv[2]);
    run(bp);
    bp_write(bp);
    int wrong = bp->expected && bp_compare(bp);
    bp_close(bp);
    return wrong;
}
