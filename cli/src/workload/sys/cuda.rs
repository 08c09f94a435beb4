//! Calls the CUDA driver's API, with the types that `cuda.h` declares.

use super::{function, load};
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr;

const THREADS_IN_A_BLOCK: usize = 256;

/// A context, module, function or stream.
type Handle = *mut c_void;

/// Declares the driver's functions. All are looked up at once, so a missing one shows even without
/// a GPU.
macro_rules! driver {
    ($(fn $name:ident($($parameter:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Driver {
            $($name: unsafe extern "C" fn($($parameter),*) -> c_int,)*
        }

        impl Driver {
            fn load() -> Result<Driver, String> {
                let library = load("libcuda.so.1")?;
                // SAFETY: the types are those of cuda.h.
                unsafe { Ok(Driver { $($name: function(library, stringify!($name))?,)* }) }
            }
        }
    };
}

driver! {
    fn cuGetErrorName(c_int, *mut *const c_char);
    fn cuInit(c_uint);
    fn cuDriverGetVersion(*mut c_int);
    fn cuDeviceGet(*mut c_int, c_int);
    fn cuDeviceGetName(*mut c_char, c_int, c_int);
    fn cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    fn cuCtxSetCurrent(Handle);
    fn cuCtxSynchronize();
    fn cuModuleLoadData(*mut Handle, *const c_char);
    fn cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    fn cuMemAlloc_v2(*mut u64, usize);
    fn cuMemcpyHtoD_v2(u64, *const u32, usize);
    fn cuMemcpyDtoH_v2(*mut u32, u64, usize);
    fn cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint,
        Handle, *mut *mut c_void, *mut *mut c_void
    );
    fn cuProfilerStart();
    fn cuProfilerStop();
}

/// Calls a function of the driver, and names it if it fails.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        $driver.check(stringify!($name), ($driver.$name)($($argument),*))
    };
}

impl Driver {
    fn check(&self, function: &str, status: c_int) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        }
        let mut name = ptr::null();
        // SAFETY: the driver leaves the pointer null, or points it at a constant C string.
        let name = unsafe {
            (self.cuGetErrorName)(status, &mut name);
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
        };
        Err(format!(
            "{function} failed with {}",
            name.unwrap_or(format!("error {status}"))
        ))
    }
}

/// The first visible GPU, with its primary context current on this thread.
pub struct Gpu {
    driver: Driver,
    module: Handle,
    pub name: String,
    /// The newest CUDA release that the driver supports: 13 for 13.2.
    pub cuda_major: c_int,
}

/// An array of 32-bit words in the GPU's memory. It is freed when the process ends.
pub struct Buffer {
    pub(super) address: u64,
    pub(super) words: usize,
}

impl Gpu {
    /// Opens the GPU and loads the kernels. Each kernel in `ptx` must take one pointer, and touch
    /// only the word at its thread's number.
    pub fn open(ptx: &str) -> Result<Gpu, String> {
        let (driver, ptx) = (Driver::load()?, CString::new(ptx).unwrap_or_default());
        let (mut version, mut device, mut name) = (0, 0, [0_u8; 256]);
        let (mut context, mut module) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: each pointer is to a live value of the declared type, and the name's length is
        // passed with it.
        unsafe {
            call!(driver, cuInit(0))?;
            call!(driver, cuDriverGetVersion(&mut version))?;
            call!(driver, cuDeviceGet(&mut device, 0))?;
            call!(
                driver,
                cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device)
            )?;
            call!(driver, cuDevicePrimaryCtxRetain(&mut context, device))?;
            call!(driver, cuCtxSetCurrent(context))?;
            call!(driver, cuModuleLoadData(&mut module, ptx.as_ptr()))?;
        }
        let name = CStr::from_bytes_until_nul(&name)
            .unwrap_or_default()
            .to_string_lossy()
            .into();
        Ok(Gpu {
            driver,
            module,
            name,
            cuda_major: version / 1000,
        })
    }

    /// Allocates a buffer, and fills it in one copy.
    pub fn upload(&self, words: &[u32]) -> Result<Buffer, String> {
        let (mut address, bytes) = (0, size_of_val(words));
        // SAFETY: the slice and the new buffer both have that many bytes.
        unsafe {
            call!(self.driver, cuMemAlloc_v2(&mut address, bytes))?;
            call!(self.driver, cuMemcpyHtoD_v2(address, words.as_ptr(), bytes))?;
        }
        Ok(Buffer {
            address,
            words: words.len(),
        })
    }

    /// Reads the buffer's first words in one copy, after all earlier work.
    pub fn download(&self, buffer: &Buffer, count: usize) -> Result<Vec<u32>, String> {
        let mut words = vec![0; count.min(buffer.words)];
        // SAFETY: the vector has that many bytes, and the buffer has no fewer.
        unsafe {
            call!(
                self.driver,
                cuMemcpyDtoH_v2(words.as_mut_ptr(), buffer.address, size_of_val(&words[..]))
            )
        }?;
        Ok(words)
    }

    /// Launches a kernel over the buffer so many times, and waits until all launches have run.
    pub fn launch(&self, kernel: &str, buffer: &Buffer, times: u64) -> Result<(), String> {
        let (name, mut kernel) = (CString::new(kernel).unwrap_or_default(), ptr::null_mut());
        let (blocks, threads) = (
            (buffer.words / THREADS_IN_A_BLOCK) as c_uint,
            THREADS_IN_A_BLOCK as c_uint,
        );
        let mut address = buffer.address;
        let mut parameters = [(&raw mut address).cast::<c_void>()];
        let (default_stream, no_extras) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the kernel takes this one parameter, and there are no more threads than words.
        unsafe {
            call!(
                self.driver,
                cuModuleGetFunction(&mut kernel, self.module, name.as_ptr())
            )?;
            for _ in 0..times {
                let parameters = parameters.as_mut_ptr();
                call!(
                    self.driver,
                    cuLaunchKernel(
                        kernel,
                        blocks,
                        1,
                        1,
                        threads,
                        1,
                        1,
                        0,
                        default_stream,
                        parameters,
                        no_extras
                    )
                )?;
            }
            call!(self.driver, cuCtxSynchronize())
        }
    }

    /// Does the work between `cuProfilerStart` and `cuProfilerStop`.
    pub fn profile(&self, work: impl FnOnce() -> Result<(), String>) -> Result<(), String> {
        // SAFETY: it takes no argument, and a context is current.
        unsafe { call!(self.driver, cuProfilerStart()) }?;
        work()?;
        // SAFETY: this takes no argument either, and the context is still current.
        unsafe { call!(self.driver, cuProfilerStop()) }
    }
}
