//! The APIs that nsys can trace.

use crate::text::unknown;
use serde::Deserialize;
use std::str::FromStr;

/// Tracing any of these APIs makes nsys load the CUDA driver.
const CUDA: &[&str] = &[
    "cuda",
    "cuda-hw",
    "cuda-sw",
    "cublas",
    "cublas-verbose",
    "cudla",
    "cudla-verbose",
    "cudnn",
    "cudnn-verbose",
    "cusolver",
    "cusolver-verbose",
    "cusparse",
    "cusparse-verbose",
    "gds",
    "nccl",
    "nvvideo",
    "openacc",
];
const OTHER: &[&str] = &[
    "mpi",
    "nvtx",
    "opengl",
    "opengl-annotations",
    "openmp",
    "oshmem",
    "osrt",
    "python-gil",
    "syscall",
    "ucx",
    "vulkan",
    "vulkan-annotations",
];

/// An API that some version of nsys can trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Api(&'static str);

impl Api {
    pub const CUDA: Api = Api("cuda");
    pub const MPI: Api = Api("mpi");
    pub const NVTX: Api = Api("nvtx");

    pub fn name(self) -> &'static str {
        self.0
    }

    pub fn needs_gpu_driver(self) -> bool {
        CUDA.contains(&self.0)
    }
}

/// The APIs to trace, in the order given and without repeats. NVTX is always among them.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Trace(Vec<Api>);

impl Trace {
    pub fn apis(&self) -> &[Api] {
        &self.0
    }

    fn from_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<Trace, String> {
        let known = [CUDA, OTHER].concat();
        let mut apis = Vec::new();
        for name in names.map(str::trim).chain([Api::NVTX.0]) {
            if name.is_empty() || name.eq_ignore_ascii_case("none") {
                continue;
            }
            let api = known
                .iter()
                .find(|known| known.eq_ignore_ascii_case(name))
                .ok_or_else(|| unknown("API", name, &known))?;
            if !apis.contains(&Api(api)) {
                apis.push(Api(api));
            }
        }
        Ok(Trace(apis))
    }
}

impl Default for Trace {
    fn default() -> Self {
        Trace(vec![Api("cuda"), Api::NVTX, Api("osrt")])
    }
}

impl FromStr for Trace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Trace::from_names(text.split([',', ' ', '\t']))
    }
}

impl TryFrom<Vec<String>> for Trace {
    type Error = String;

    fn try_from(names: Vec<String>) -> Result<Self, String> {
        Trace::from_names(names.iter().flat_map(|name| name.split(',')))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Vec<&'static str> {
        let trace: Trace = text.parse().unwrap();
        trace.apis().iter().map(|api| api.name()).collect()
    }

    #[test]
    fn case_spaces_and_repeats_do_not_matter_and_nvtx_is_added() {
        assert_eq!(names(" CUDA , cuBLAS,cuda,"), ["cuda", "cublas", "nvtx"]);
        assert_eq!(names("nvtx osrt"), ["nvtx", "osrt"]);
        assert_eq!(names("none"), ["nvtx"]);
    }

    #[test]
    fn a_typo_gets_the_likely_api() {
        let error = "cdua".parse::<Trace>().unwrap_err();
        assert_eq!(error, "unknown API 'cdua'. Did you mean 'cuda'?");
    }
}
