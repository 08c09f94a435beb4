//! Multiplies matrices through cuBLAS, with the types that `cublas_api.h` declares.

use super::cuda::{Buffer, Gpu};
use super::{function, load};
use std::ffi::{c_int, c_void};
use std::ptr;

/// The selftest looks for the NVTX ranges of cuBLAS, which an older release may not make.
const OLDEST_MAJOR: c_int = 12;
const NOT_TRANSPOSED: c_int = 0;

type Create = unsafe extern "C" fn(*mut *mut c_void) -> c_int;
type Sgemm = unsafe extern "C" fn(
    handle: *mut c_void,
    transpose_a: c_int,
    transpose_b: c_int,
    m: c_int,
    n: c_int,
    k: c_int,
    alpha: *const f32,
    a: u64,
    stride_a: c_int,
    b: u64,
    stride_b: c_int,
    beta: *const f32,
    c: u64,
    stride_c: c_int,
) -> c_int;

pub struct Cublas {
    handle: *mut c_void,
    sgemm: Sgemm,
}

fn check(function: &str, status: c_int) -> Result<(), String> {
    if status == 0 {
        Ok(())
    } else {
        Err(format!("{function} failed with status {status}"))
    }
}

impl Cublas {
    /// Takes the newest cuBLAS on the library path that the GPU's driver supports.
    pub fn load(gpu: &Gpu) -> Result<Cublas, String> {
        let found = (OLDEST_MAJOR..=gpu.cuda_major)
            .rev()
            .find_map(|major| load(format!("libcublas.so.{major}")).ok());
        let library = found.ok_or(format!(
            "no libcublas.so.{OLDEST_MAJOR} or later that fits the driver was found"
        ))?;
        let mut handle = ptr::null_mut();
        // SAFETY: the types are those of cublas_api.h, and the pointer is to a live handle.
        unsafe {
            let sgemm = function(library, "cublasSgemm_v2")?;
            check(
                "cublasCreate",
                function::<Create>(library, "cublasCreate_v2")?(&mut handle),
            )?;
            Ok(Cublas { handle, sgemm })
        }
    }

    /// Sets `product` to `factor` times itself. Both are square matrices of `f32`.
    pub fn square(&self, factor: &Buffer, product: &Buffer, side: usize) -> Result<(), String> {
        assert!(factor.words.min(product.words) >= side * side);
        let (n, a, c) = (side as c_int, factor.address, product.address);
        // SAFETY: both buffers hold such a matrix, and the two scalars are read before the call
        // returns.
        let status = unsafe {
            (self.sgemm)(
                self.handle,
                NOT_TRANSPOSED,
                NOT_TRANSPOSED,
                n,
                n,
                n,
                &1.0,
                a,
                n,
                a,
                n,
                &0.0,
                c,
                n,
            )
        };
        check("cublasSgemm", status)
    }
}
