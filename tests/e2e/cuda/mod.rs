//! These need `tests/cluster --cuda`, which has Julia and the real libcuda and cuBLAS, but no GPU.

mod julia;
mod selftest;
