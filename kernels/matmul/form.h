// What every matmul kernel takes. Each `group` neighbouring products of the batch share a matrix of b.
#define TENSORS INPUT(0, a, A_TYPE) INPUT(1, b, B_TYPE) INPUT(2, bias, BIAS_TYPE) OUTPUT(3, y, Y_TYPE)
#define SIZES \
    VALUE(uint, batch) AND VALUE(uint, group) AND VALUE(uint, m) AND VALUE(uint, n) AND VALUE(uint, k) AND \
    VALUE(uint, has_bias)

// `row` counts through the whole batch.
#define FINISH(row, column, sum) \
    PUT(Y_TYPE, y, (row) * n + (column), has_bias != 0u ? (sum) + GET(BIAS_TYPE, bias, column) : (sum))
