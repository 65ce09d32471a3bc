//! One column of a Parquet file, read a row group at a time.

use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::RowGroupReader;

pub enum Values {
    Numbers(Vec<f64>),
    Bytes(Vec<Vec<u8>>),
}

pub struct Column {
    /// The values of all rows. A list's come one after the other, and a missing value is left out.
    pub values: Values,
    /// The first row, from 0, that lacks a value.
    pub first_null: Option<usize>,
    /// How many values each row has, if all have as many.
    pub row_length: Option<usize>,
    /// For lists of lists, how many values the first inner list has.
    pub inner_length: usize,
}

/// For each value: whether it is there, and at which depth it continues a list.
#[derive(Default)]
struct Levels {
    definition: Vec<i16>,
    repetition: Vec<i16>,
}

fn all<T: DataType, V>(
    mut reader: ColumnReaderImpl<T>,
    levels: &mut Levels,
    convert: fn(&T::T) -> V,
) -> Result<Vec<V>> {
    const ROWS_AT_ONCE: usize = 4096;
    let mut values = Vec::new();
    while reader
        .read_records(ROWS_AT_ONCE, Some(&mut levels.definition), Some(&mut levels.repetition), &mut values)?
        .0
        > 0
    {}
    Ok(values.iter().map(convert).collect())
}

impl Column {
    /// `leaf` counts the columns that hold plain values, within structs and lists too.
    pub fn read(group: &dyn RowGroupReader, leaf: usize) -> Result<Self> {
        let mut levels = Levels::default();
        let values = match group.get_column_reader(leaf)? {
            ColumnReader::BoolColumnReader(reader) => {
                Values::Numbers(all(reader, &mut levels, |&value| value.into())?)
            }
            ColumnReader::Int32ColumnReader(reader) => {
                Values::Numbers(all(reader, &mut levels, |&value| value.into())?)
            }
            ColumnReader::Int64ColumnReader(reader) => {
                Values::Numbers(all(reader, &mut levels, |&value| value as f64)?)
            }
            ColumnReader::FloatColumnReader(reader) => {
                Values::Numbers(all(reader, &mut levels, |&value| value.into())?)
            }
            ColumnReader::DoubleColumnReader(reader) => {
                Values::Numbers(all(reader, &mut levels, |&value| value)?)
            }
            ColumnReader::ByteArrayColumnReader(reader) => {
                Values::Bytes(all(reader, &mut levels, |value| value.data().into())?)
            }
            _ => return Err(ParquetError::NYI("a column is neither plain numbers nor bytes".into())),
        };
        let (Levels { definition, repetition }, description) =
            (levels, group.metadata().column(leaf).column_descr());
        let row_of = |at: usize| {
            repetition
                .get(..=at)
                .map_or(at, |before| before.iter().skip(1).filter(|&&level| level == 0).count())
        };
        let mut lengths = repetition.chunk_by(|_, &next| next > 0).map(<[i16]>::len);
        let first_length = lengths.next().unwrap_or(1);
        Ok(Self {
            values,
            first_null: definition.iter().position(|&level| level < description.max_def_level()).map(row_of),
            row_length: lengths.all(|length| length == first_length).then_some(first_length),
            inner_length: repetition.chunk_by(|_, &next| next > 1).next().map_or(1, <[i16]>::len),
        })
    }

    /// Each value as a table would show it.
    pub fn texts(&self) -> Vec<String> {
        match &self.values {
            Values::Numbers(numbers) => numbers.iter().map(f64::to_string).collect(),
            Values::Bytes(texts) => texts.iter().map(|text| String::from_utf8_lossy(text).into()).collect(),
        }
    }
}
