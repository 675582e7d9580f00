// `y` is the token.
#include "cache.h"

// A driver's sine is only good near zero, so whole turns are taken off first, exactly, in fixed point.
float within_half_a_turn(float angle) {
    const uint64_t turns_per_radian = 0x28be60db9391054aull; // times 2^64
    const int exponent = int(bits(asuint(angle), 23, 8)) - 150;
    if (exponent < -23) return angle;
    const uint64_t unit = exponent < 0 ? turns_per_radian >> uint(-exponent) : turns_per_radian << uint(min(exponent, 63));
    const uint64_t turns = uint64_t(bits(asuint(angle), 0, 23) | 0x800000) * unit;
    return float(int(uint(turns >> 32))) * (angle < 0.0f ? -1.46291808e-9f : 1.46291808e-9f);
}

KERNEL(find_angles, AngleArguments) {
    const uint i = group.x * 128 + thread, n_pairs = args.output.width / 2;
    if (i >= n_pairs) return;
    uint axis = 0;
    if (args.axes != 0) axis = load_byte(args.axes + i);
    const float angle = within_half_a_turn(float(token_of(args.batch, group.y)->axes[axis]) * ((float*)args.frequencies)[i]);
    row_of(args.output, group.y)[i] = args.magnitude * cos(angle);
    row_of(args.output, group.y)[n_pairs + i] = args.magnitude * sin(angle);
}

// One head of a query, a key or a value, and the angles that turn it.
struct Head {
    float* elements;
    float* angles;
    uint size, n_pairs;
    bool adjacent;

    float turned(uint i) {
        if (i >= size) return 0.0f;
        if (i >= 2 * n_pairs) return elements[i];
        const bool second = adjacent ? i % 2 == 1 : i >= n_pairs;
        const uint pair = adjacent ? i / 2 : second ? i - n_pairs : i, distance = adjacent ? 1 : n_pairs;
        const float partner = elements[second ? i - distance : i + distance];
        return elements[i] * angles[pair] + (second ? partner : -partner) * angles[n_pairs + pair];
    }
};

Head head_of(StoreArguments args, Rows rows, uint token, uint index, uint size, bool turns) {
    const Head head = {row_of(rows, token) + index * size, row_of(args.angles, token), size,
                       turns ? args.angles.width / 2 : 0, args.adjacent != 0};
    return head;
}

bool is_nan(float value) { return (asuint(value) & 0x7fffffff) > 0x7f800000; }
uint saturated_half(float value) { return is_nan(value) ? 0x7e00 : f32tof16(clamp(value, -65504.0f, 65504.0f)); }

// As encode_kv_row, for one block of 32.
void store_block(Head head, uint type, uint block, uint* row) {
    float extreme = 0.0f;
    for (uint i = 32 * block; i < 32 * block + 32; ++i) {
        const float value = head.turned(i);
        if (abs(value) > abs(extreme) || is_nan(value)) extreme = value;
    }
    const float limit = type == Q8_0 ? 127.0f : 8.0f, bounded = clamp(extreme, -32752.0f, 32752.0f);
    const uint scale = saturated_half(is_nan(extreme) ? extreme : bounded / (type == Q8_0 ? limit : -limit));
    const float inverse = abs(from_half(scale)) > 0.0f ? 1.0f / from_half(scale) : 0.0f;
    row[first_scale(type, head.size) + block] = scale;

    const uint n_words = type == Q8_0 ? 8 : 4;
    for (uint w = 0; w < n_words; ++w) {
        uint packed = 0;
        for (uint i = 0; i < 32 / n_words; ++i) {
            const float code = clamp(head.turned(32 * block + 4 * w + i % 4 + i / 4 * 16) * inverse, -limit, limit);
            const uint raised = uint(code + limit + 0.5f);
            packed |= (type == Q8_0 ? (raised - 127) & 255 : min(raised, 15u)) << (i % 4 * 8 + i / 4 * 4);
        }
        row[block * n_words + w] = packed;
    }
}

// A thread's job is one dimension of a query, or two halves or one block of a key or a value.
KERNEL(turn_and_store, StoreArguments) {
    const uint index = group.x * 128 + thread, key_size = args.cache.keys.size;
    Token* token = token_of(args.batch, group.y);
    if (index < args.output.width) {
        float growth = 1.0f;
        if (args.sharpening_rate != 0.0f) {
            growth += args.sharpening_rate * log(1.0f + float(token->indices[1] / int(args.sharpening_period)));
        }
        Head query = head_of(args, args.queries, group.y, index / key_size, key_size, true);
        row_of(args.output, group.y)[index] = growth * query.turned(index % key_size);
        return;
    }

    const uint rest = index - args.output.width, jobs = args.key_jobs + args.value_jobs, h = rest / jobs;
    if (args.keys.data == 0 || h >= args.cache.n_heads) return;
    const bool is_key = rest % jobs < args.key_jobs;
    const uint job = is_key ? rest % jobs : rest % jobs - args.key_jobs;
    const Stored stored = is_key ? args.cache.keys : args.cache.values;
    Head head = head_of(args, is_key ? args.keys : args.values, group.y, h, stored.size, is_key);
    uint* row = (uint*)(token->slots[args.cache.pool] + (args.cache.offset + h * args.cache.head_bytes + stored.offset));
    if (stored.type == F16) {
        row[job] = saturated_half(head.turned(2 * job)) | saturated_half(head.turned(2 * job + 1)) << 16;
    } else {
        store_block(head, stored.type, job, row);
    }
}
