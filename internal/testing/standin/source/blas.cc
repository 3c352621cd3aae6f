// The products of cuBLAS, by their definition, with its checks of the arguments.

#include "machine.h"

struct cublasContext {
  CUstream stream = nullptr;
};

struct Shape {
  cublasOperation_t opA, opB;
  int m, n, k, lda, ldb, ldc;
  float alpha, beta;

  void multiply(const float* a, const float* b, float* c) const {
    a = machine.real(a), b = machine.real(b), c = machine.real(c);
    std::vector<float> columns((size_t)m * k), sums(m);
    for (size_t d = 0; d < (size_t)k; d++)
      for (size_t i = 0; i < (size_t)m; i++) columns[d * m + i] = opA == CUBLAS_OP_N ? a[d * lda + i] : a[i * lda + d];
    for (size_t j = 0; j < (size_t)n; j++) {
      std::fill(sums.begin(), sums.end(), 0);
      for (size_t d = 0; d < (size_t)k; d++) {
        float x = opB == CUBLAS_OP_N ? b[j * ldb + d] : b[d * ldb + j];
        for (int i = 0; i < m; i++) sums[i] += columns[d * m + i] * x;
      }
      for (int i = 0; i < m; i++) c[j * ldc + i] = alpha * sums[i] + (beta == 0 ? 0 : beta * c[j * ldc + i]);
    }
  }

  cublasStatus_t push(cublasHandle_t h, const void* a, const void* b, const void* c, std::function<void()> run) const {
    std::lock_guard<std::recursive_mutex> held(machine.lock);
    Work w{run, {(CUdeviceptr)a, (CUdeviceptr)b, (CUdeviceptr)c}};
    w.product = true;
    bool fine = current && std::min({m, n, k}) > 0 && lda >= (opA == CUBLAS_OP_N ? m : k) && ldb >= (opB == CUBLAS_OP_N ? k : n) && ldc >= m;
    return (fine ? machine.push(h->stream, w) : machine.fault("a wrong product")) ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_SUCCESS;
  }
};

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t* h) {
  std::lock_guard<std::recursive_mutex> held(machine.lock);
  return machine.open++, *h = new cublasContext, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t h) {
  std::lock_guard<std::recursive_mutex> held(machine.lock);
  return machine.open--, delete h, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t h, cudaStream_t stream) { return h->stream = stream, CUBLAS_STATUS_SUCCESS; }
// The stand-in says that it is a Hopper GPU, for which cuBLAS recommends 32 MiB.
cublasStatus_t cublasSetWorkspace(cublasHandle_t, void* at, size_t size) { return (size_t)at % 256 || size < 32 << 20 ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t h, cublasOperation_t opA, cublasOperation_t opB, int m, int n, int k, const float* alpha, const float* a, int lda,
                                         long long strideA, const float* b, int ldb, long long strideB, const float* beta, float* c, int ldc, long long strideC, int count) {
  Shape s{opA, opB, m, n, k, lda, ldb, ldc, *alpha, *beta};
  return s.push(h, a, b, c, [=] {
    for (int i = 0; i < count; i++) s.multiply(a + i * strideA, b + i * strideB, c + i * strideC);
  });
}

cublasStatus_t cublasSgemm(cublasHandle_t h, cublasOperation_t opA, cublasOperation_t opB, int m, int n, int k, const float* alpha, const float* a, int lda, const float* b,
                           int ldb, const float* beta, float* c, int ldc) {
  return cublasSgemmStridedBatched(h, opA, opB, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1);
}

cublasStatus_t cublasSgemmBatched(cublasHandle_t h, cublasOperation_t opA, cublasOperation_t opB, int m, int n, int k, const float* alpha, const float* const a[], int lda,
                                  const float* const b[], int ldb, const float* beta, float* const c[], int ldc, int count) {
  Shape s{opA, opB, m, n, k, lda, ldb, ldc, *alpha, *beta};
  return s.push(h, a, b, c, [=] {
    for (int i = 0; i < count; i++) s.multiply(machine.real(a)[i], machine.real(b)[i], machine.real(c)[i]);
  });
}
}
