//! Reads what an export says about its GPUs: their models, and their hardware metrics.

use super::database::{Database, Result, number, text};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;

const GPU_TABLE: &str = "TARGET_INFO_GPU";
const CUDA_TABLE: &str = "TARGET_INFO_CUDA_DEVICE";
const METRIC_NAME_TABLE: &str = "TARGET_INFO_GPU_METRICS";
pub const METRIC_TABLE: &str = "GPU_METRICS";
pub const TABLES: [&str; 4] = [GPU_TABLE, CUDA_TABLE, METRIC_NAME_TABLE, METRIC_TABLE];
const MAX_ROWS: &str = "LIMIT 20000";
/// The lowest byte of a metric's `typeId` is the number that nsys has for the GPU.
const GPU_OF_TYPE: i64 = 0xff;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hardware {
    pub model: Option<String>,
    /// The GPU's PCI address.
    pub bus: Option<String>,
}

/// The GPUs of a node. nsys numbers them in its own way, and CUDA in another for each process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Devices {
    hardware: BTreeMap<i64, Hardware>,
    /// Maps a process and CUDA's number to the number of nsys.
    numbers: BTreeMap<(u32, i64), i64>,
}

impl Devices {
    pub(super) fn read(database: &Database) -> Result<Devices> {
        let mut devices = Devices::default();
        let columns = database.columns_or_null(GPU_TABLE, &["id", "name", "busLocation"])?;
        database.for_each_row(&columns, GPU_TABLE, MAX_ROWS, |row| {
            let [model, bus] = [1, 2].map(|column| text(row, column).map(String::from));
            devices
                .hardware
                .extend(number(row, 0).map(|id| (id, Hardware { model, bus })));
            Ok(())
        })?;
        let columns = database.columns_or_null(CUDA_TABLE, &["pid", "cudaId", "gpuId"])?;
        database.for_each_row(&columns, CUDA_TABLE, MAX_ROWS, |row| {
            let key = number(row, 0).map(|pid| pid as u32).zip(number(row, 1));
            devices.numbers.extend(key.zip(number(row, 2)));
            Ok(())
        })?;
        Ok(devices)
    }

    /// Returns the number that nsys has for a process's CUDA device, if the export tells it.
    pub fn number(&self, process: Option<u32>, device: i64) -> Option<i64> {
        let listed = process.and_then(|process| self.numbers.get(&(process, device)));
        let only = self
            .hardware
            .keys()
            .next()
            .filter(|_| self.hardware.len() == 1);
        listed.or(only).copied()
    }

    pub fn hardware(&self, process: Option<u32>, device: i64) -> Hardware {
        let own = self
            .number(process, device)
            .and_then(|id| self.hardware.get(&id));
        own.cloned().unwrap_or_else(|| {
            // Without its number, a GPU's model is still known if the node has only one.
            let mut models = self.hardware.values().map(|gpu| &gpu.model);
            let first = models
                .next()
                .filter(|first| models.all(|other| other == *first));
            Hardware {
                model: first.cloned().flatten(),
                bus: None,
            }
        })
    }
}

/// The samples of one hardware metric of one GPU. The name ends with the unit, if nsys gives one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    /// The number that nsys has for the GPU, as in `--gpu-metrics-devices`.
    pub gpu: i64,
    pub name: String,
    pub mean: f64,
    pub max: f64,
}

/// The hardware metrics that an export has samples of.
pub struct MetricList {
    /// Each metric's GPU, as nsys numbers it, and its name.
    pub metrics: Vec<(i64, String)>,
    places: HashMap<[Option<i64>; 2], usize>,
}

impl MetricList {
    pub fn read(database: &Database) -> Result<MetricList> {
        let (mut metrics, mut places) = (Vec::new(), HashMap::default());
        let columns =
            database.columns_or_null(METRIC_NAME_TABLE, &["typeId", "metricId", "metricName"])?;
        database.for_each_row(&columns, METRIC_NAME_TABLE, MAX_ROWS, |row| {
            if let Some((type_id, name)) = number(row, 0).zip(text(row, 2)) {
                places.insert([Some(type_id), number(row, 1)], metrics.len());
                metrics.push((type_id & GPU_OF_TYPE, name.into()));
            }
            Ok(())
        })?;
        Ok(MetricList { metrics, places })
    }

    /// Passes each sample to `visit`, as the index of its metric, its time and its value.
    pub fn samples(
        &self,
        database: &Database,
        mut visit: impl FnMut(usize, i64, f64),
    ) -> Result<()> {
        let columns = database
            .columns_or_null(METRIC_TABLE, &["typeId", "metricId", "timestamp", "value"])?;
        database.for_each_row(&columns, METRIC_TABLE, "", |row| {
            let place = self.places.get(&[number(row, 0), number(row, 1)]);
            let value = row.get::<_, f64>(3).ok().filter(|value| value.is_finite());
            if let (Some(place), Some(time), Some(value)) = (place, number(row, 2), value) {
                visit(*place, time, value);
            }
            Ok(())
        })
    }
}

/// Averages each metric over the span of time that `span_of` gives for its GPU.
pub fn gpu_metrics(
    database: &Database,
    span_of: impl Fn(i64) -> Range<i64>,
) -> Result<Vec<Metric>> {
    let list = MetricList::read(database)?;
    let start = |(gpu, name): &(i64, String)| {
        let metric = Metric {
            gpu: *gpu,
            name: name.clone(),
            mean: 0.0,
            max: f64::MIN,
        };
        (metric, span_of(*gpu), 0.0)
    };
    let mut metrics = Vec::from_iter(list.metrics.iter().map(start));
    list.samples(database, |place, time, value| {
        let (metric, span, count) = &mut metrics[place];
        if span.contains(&time) {
            *count += 1.0;
            metric.mean += (value - metric.mean) / *count;
            metric.max = metric.max.max(value);
        }
    })?;
    let sampled = metrics.into_iter().filter(|(_, _, count)| *count > 0.0);
    Ok(sampled.map(|(metric, ..)| metric).collect())
}
