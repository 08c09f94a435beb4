# Starts CUDA and cuBLAS as CUDA.jl does: both libraries are loaded while the program runs.
println("cuInit: ", ccall((:cuInit, "libcuda.so.1"), Cint, (Cuint,), 0))
# With no GPU these calls fail, and cuBLAS still marks them.
for _ in 1:3
    ccall((:cublasCreate_v2, "libcublas.so.12"), Cint, (Ptr{Ptr{Cvoid}},), Ref(C_NULL))
end
